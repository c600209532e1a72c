// Shows that a form is on its way, and sends an action only once however often it is clicked.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));

const back = document.querySelector("#back");
if (back && history.length > 1) Object.assign(back, { hidden: false, onclick: () => history.back() });

// Sends a waiting decision again until it gets through. That outlasts a restart of the console.
async function sendAgain(form, then) {
  const request = { method: "POST", body: new URLSearchParams(new FormData(form)), redirect: "manual" };
  const answer = await fetch(form.action, request).catch(() => null);
  if (!answer || [502, 503, 504].includes(answer.status)) setTimeout(sendAgain, 2000, form, then);
  else if (answer.type === "opaqueredirect") location.replace(then);
  else form.submit(); // its answer says why the decision was not made
}
const waiting = document.querySelector("input[data-then]");
if (waiting) setTimeout(sendAgain, 1000, waiting.form, waiting.dataset.then);

// Keeps a draft of a decision's note in this browser, until its delivery is decided on or the person signs out.
// This comes last, since a browser that blocks storage stops the script here.
const draftKey = (...parts) => ["draft", ...parts, ""].join(" ");
function dropDrafts(prefix, except) {
  for (const key of Object.keys(localStorage)) {
    if (key.startsWith(prefix) && !(except && key.startsWith(except))) localStorage.removeItem(key);
  }
}
document.querySelector("[data-signs-out]")?.addEventListener("click", () => dropDrafts(draftKey()));
for (const { dataset } of document.querySelectorAll("[data-delivery][data-decisions]")) {
  dropDrafts(draftKey(dataset.delivery), draftKey(dataset.delivery, dataset.decisions));
}
for (const field of document.querySelectorAll("textarea[data-draft]")) {
  const key = draftKey(field.dataset.draft);
  field.value = localStorage.getItem(key) ?? field.value;
  if (field.value) localStorage.setItem(key, field.value);
  field.addEventListener("input", () => localStorage.setItem(key, field.value));
}
