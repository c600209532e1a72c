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

// An upload's export is left to the browser, which saves the answer. The page's other scripts would try to show it.
addEventListener("submit", (event) => event.submitter?.matches(".export") && event.stopPropagation(), { capture: true });

// After a sort, a filter or a turn of the page, the page and the table are scrolled as they were.
for (const type of ["click", "submit"]) {
  addEventListener(type, ({ target }) => {
    const table = target.closest(".data-table");
    const control = target.closest(type === "click" ? "a[href^='?']:not(.export)" : "form");
    if (!table || !control) return;
    // The anchor is for a browser without scripts. Here it would scroll the page a second time.
    const address = type === "click" ? "href" : "action";
    control.setAttribute(address, control.getAttribute(address).split("#")[0] || "?");
    const left = table.querySelector(".scroll")?.scrollLeft ?? 0;
    sessionStorage.tablePlace = JSON.stringify({ path: location.pathname, top: scrollY, left });
  });
}
addEventListener("pageshow", () => {
  const place = JSON.parse(sessionStorage.tablePlace ?? "{}");
  const table = document.querySelector(".data-table");
  sessionStorage.removeItem("tablePlace");
  if (!table || place.path !== location.pathname) return;
  scrollTo(0, place.top);
  table.querySelector(".scroll")?.scrollTo(place.left, 0);
  table.querySelector(".slip, .value-list")?.scrollIntoView({ block: "nearest" });
});
