// Puts an editor in the place of the YAML field, which stays the value that the form sends.

const field = document.getElementById("id_manifests");
const holder = document.getElementById("editor");
const form = field.form;

[field.hidden, field.required, holder.hidden] = [true, false, false];
const editor = ace.edit(holder, {
  value: field.value,
  tabSize: 2,
  useWorker: false,
  showPrintMargin: false,
  highlightActiveLine: false,
  enableKeyboardAccessibility: true,
  textInputAriaLabel: "Manifests",
  placeholder: "apiVersion: batchyard.io/v1\nkind: Job\n…",
});
editor.session.setMode("ace/mode/yaml");
editor.on("change", () => {
  field.value = editor.getValue();
  field.dispatchEvent(new Event("input", { bubbles: true }));
});

function markProblems() {
  const problems = [...document.querySelectorAll("#feasibility [data-line]")].filter((each) => each.dataset.line);
  editor.session.setAnnotations(
    problems.map((each) => ({ row: each.dataset.line - 1, text: each.textContent, type: "error" })),
  );
}
markProblems();
form.addEventListener("htmx:afterSwap", markProblems);

// The server reads the file, so that it is decoded as any other manifest is.
form.elements.file.addEventListener("change", () => form.requestSubmit(form.elements.load));
