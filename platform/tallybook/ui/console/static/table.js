// A date picker writes into the field before it.
addEventListener("change", ({ target }) => {
  if (target.matches(".picker")) target.parentNode.querySelector("[name]").value = target.value;
});

// In the answer to an upload, a table's form sends the file again, with its fields in the URL.
addEventListener("submit", (event) => {
  const upload = document.getElementById(event.target.dataset.resends);
  if (!upload) return;
  event.preventDefault();
  const button = Object.assign(document.createElement("button"), { hidden: true });
  button.setAttribute("formaction", `?${new URLSearchParams(new FormData(event.target, event.submitter))}`);
  upload.appendChild(button).click();
  button.remove();
});

// After a sort, a filter or a turn of the page, the table is where it was on the screen.
for (const type of ["click", "submit"]) {
  addEventListener(type, ({ target }) => {
    const table = target.closest(".data-table");
    if (!table || !target.closest(type === "click" ? "a[href*='#']" : "form")) return;
    const top = table.getBoundingClientRect().top;
    const opensList = target.matches(".list"); // the list appears above the rows, and has to be in sight
    const left = table.querySelector(".scroll")?.scrollLeft ?? 0;
    sessionStorage.tablePlace = JSON.stringify({ path: location.pathname, top: opensList ? Math.max(top, 0) : top, left });
  });
}
addEventListener("pageshow", () => {
  const place = JSON.parse(sessionStorage.tablePlace ?? "{}");
  const table = document.querySelector(".data-table");
  sessionStorage.removeItem("tablePlace");
  if (!table || place.path !== location.pathname) return;
  scrollBy(0, table.getBoundingClientRect().top - place.top);
  table.querySelector(".scroll")?.scrollTo(place.left, 0);
  table.querySelector(".slip")?.scrollIntoView({ block: "nearest" });
});
