from prometheus_client.parser import text_string_to_metric_families


def scrape(api):
    text = api.send("GET", "metrics/").content.decode()
    return {
        (
            each.name.removeprefix("batchyard_"),
            *(value for _, value in sorted(each.labels.items())),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
