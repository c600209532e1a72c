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

// Keeps a decision's note in this browser while it is typed, until the delivery's page shows that it has been saved.
for (const field of document.querySelectorAll("textarea[data-draft]")) {
  field.value = localStorage.getItem(field.dataset.draft) ?? field.value;
  field.addEventListener("input", () => localStorage.setItem(field.dataset.draft, field.value));
}
for (const { dataset, textContent } of document.querySelectorAll("[data-saved]")) {
  if (localStorage.getItem(dataset.saved)?.trim() === textContent) localStorage.removeItem(dataset.saved);
}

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
