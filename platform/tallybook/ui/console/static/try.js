// Previews a dropped or chosen file in place. The file stays in the form, so a tab or a filter can send it again.
const form = document.querySelector("#upload");
const result = document.querySelector("#result");
let sending, tried;

function complain(message) {
  result.replaceChildren(Object.assign(document.createElement("p"), { className: "callout failed", textContent: message }));
}

async function preview(url) {
  sending?.abort();
  const request = (sending = new AbortController());
  form.ariaBusy = "true";
  tried = form.elements.name.value;
  try {
    if (form.elements.file.files[0].size > form.dataset.largest) {
      return complain("That file is over the limit. Use tallybook preview for it.");
    }
    const response = await fetch(url, { method: "POST", body: new FormData(form), signal: request.signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const answer = page.querySelector("#result");
    if (answer) result.replaceChildren(...answer.childNodes);
    else complain((page.querySelector(".message") ?? page.body).textContent);
    result.querySelector(`[formaction="${CSS.escape(url)}"]`)?.focus();
  } catch (error) {
    if (error.name !== "AbortError") complain("The file could not be sent. Choose it again, and check that the console is running.");
  } finally {
    if (sending === request) form.ariaBusy = null;
  }
}

// A name that was typed for one file does not pass to the next.
function previewNewFile() {
  if (form.elements.name.value === tried) form.elements.name.value = "";
  form.requestSubmit();
}

if (form) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    preview(event.submitter?.getAttribute("formaction") ?? form.action);
  });
  form.elements.file.addEventListener("change", previewNewFile);
  addEventListener("dragover", (event) => {
    event.preventDefault();
    form.classList.add("over");
  });
  addEventListener("dragleave", () => form.classList.remove("over"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    form.classList.remove("over");
    if (event.dataTransfer.files.length !== 1) return complain("Drop one file at a time.");
    form.elements.file.files = event.dataTransfer.files;
    previewNewFile();
  });
}
