// Puts an editor in the place of the YAML field, which stays the value that the form sends.
// Each follows the other, since a draft is restored into the field.

const field = document.getElementById("id_manifests");
const holder = document.getElementById("editor");
const form = field.form;

[field.hidden, holder.hidden] = [true, false];
const editor = ace.edit(holder, {
  value: field.value,
  tabSize: 2,
  newLineMode: "unix",
  useWorker: false,
  showPrintMargin: false,
  highlightActiveLine: false,
  enableKeyboardAccessibility: true,
  textInputAriaLabel: "Manifests",
  placeholder: "Type or paste YAML here.",
});
editor.session.setMode("ace/mode/yaml");

let isFollowing = false;
editor.on("change", () => {
  if (isFollowing) return;
  field.value = editor.getValue();
  field.dispatchEvent(new Event("input", { bubbles: true }));
});
field.addEventListener("input", () => {
  if (field.value === editor.getValue()) return;
  isFollowing = true;
  editor.setValue(field.value, -1);
  isFollowing = false;
});
// A browser can refill the field and tell no script, so what is sent is taken from the editor.
form.addEventListener("formdata", ({ formData }) => formData.set(field.name, editor.getValue()));

function markProblems() {
  const problems = [...document.querySelectorAll("#feasibility [data-line]")].filter((each) => each.dataset.line);
  editor.session.setAnnotations(
    problems.map((each) => ({ row: each.dataset.line - 1, text: each.textContent, type: "error" })),
  );
}
markProblems();
// On a narrow screen, a refusal is below the editor.
document.querySelector("#feasibility .bad")?.scrollIntoView({ block: "nearest" });
form.addEventListener("htmx:afterSwap", markProblems);

// The server reads the file, so that it is decoded as any other manifest is.
form.elements.file.addEventListener("change", ({ target }) => target.value && form.requestSubmit(form.elements.load));
