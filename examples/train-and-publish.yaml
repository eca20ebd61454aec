# Fits a classifier at three learning rates, tests the best on fresh data, and publishes it if it is good.
# It needs only python3. The models are small enough to pass as outputs; real ones go on a volume.
apiVersion: batchyard.io/v1
kind: JobTemplate
metadata: {name: fit}
spec:
  parameters:
    - {name: rate, type: number, description: The learning rate}
    - {name: epochs, default: 20}
  tasks:
    - name: main
      template:
        spec:
          containers:
            - name: main
              image: python:3.12-slim
              command: [python3, -uc]
              args:
                - |
                  import json, math, random, sys
                  rate, epochs, rng = float(sys.argv[1]), int(sys.argv[2]), random.Random(1)
                  points = [(rng.gauss(0, 1), rng.gauss(0, 1), 1) for _ in range(500)]
                  labels = [2 * x - y + 0.5 + rng.gauss(0, 0.3) > 0 for x, y, _ in points]
                  weights = [0, 0, 0]
                  for epoch in range(epochs):
                      loss = 0
                      for point, label in zip(points, labels):
                          chance = (1 + math.tanh(sum(w * p for w, p in zip(weights, point)) / 2)) / 2
                          loss -= math.log(max(1e-9, chance if label else 1 - chance)) / len(points)
                          weights = [w + rate * (label - chance) * p for w, p in zip(weights, point)]
                      print(f"epoch {epoch}: loss {loss:.4f}")
                  with open("/dev/termination-log", "w") as outputs:
                      json.dump({"model": {"rate": rate, "loss": loss, "weights": weights}}, outputs)
                - ${{ params.rate }}
                - ${{ params.epochs }}
---
apiVersion: batchyard.io/v1
kind: JobFlow
metadata: {name: classifier}
spec:
  parameters:
    - {name: rates, default: [0.0001, 0.05, 5]}
    - {name: leastAccuracy, default: 0.9}
  steps:
    - name: train
      template: fit
      forEach: ${{ params.rates }}
      parallelism: 2
      parameters: {rate: "${{ item }}"}
      maxRetry: 1
    - name: evaluate
      dependsOn: [train]
      timeout: 10m
      job:
        tasks:
          - name: main
            template:
              spec:
                containers:
                  - name: main
                    image: python:3.12-slim
                    command: [python3, -c]
                    args:
                      - |
                        import json, random, sys
                        best, rng = min(json.loads(sys.argv[1]), key=lambda each: each["loss"]), random.Random(2)
                        (a, b, c), points = best["weights"], [(rng.gauss(0, 1), rng.gauss(0, 1)) for _ in range(2000)]
                        right = sum((a * x + b * y + c > 0) == (2 * x - y + 0.5 + rng.gauss(0, 0.3) > 0) for x, y in points)
                        best["accuracy"] = right / len(points)
                        print(f"rate {best['rate']} is best, with accuracy {best['accuracy']}")
                        with open("/dev/termination-log", "w") as outputs:
                            json.dump({"best": best}, outputs)
                        sys.exit(best["accuracy"] < ${{ params.leastAccuracy }})
                      - ${{ steps.train.outputs.model }}
    - name: publish
      dependsOn: [evaluate]
      job:
        tasks:
          - name: main
            template:
              spec:
                containers:
                  - name: main
                    image: busybox
                    command: [sh, -c, "echo ${{ steps.evaluate.outputs.best }} | tee model.json"]
    - name: alert
      dependsOn: [evaluate]
      when: failure
      job:
        tasks:
          - name: main
            template:
              spec:
                containers:
                  - name: main
                    image: busybox
                    command: [echo, "${{ flow.name }} was not published: ${{ steps.evaluate.message }}"]
