// Connects the page's events to the other modules. The server renders all markup, and no script builds markup from text.

import { adaptProviderForm, clearProblem, submitForm } from "./forms.js";
import { refresh, refreshPeriodically } from "./live.js";
import { redeem, showAccess, signInByLink } from "./session.js";

/**
 * Puts the filters of a form into the URL, and refreshes the page.
 * @param {HTMLFormElement} form
 */
function applyFilters(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(given)}`);
  refresh();
}

/** Hides the models that do not match what is typed above their list. */
function findModels() {
  for (const search of document.querySelectorAll("[data-find]")) {
    for (const choice of search.form.querySelectorAll(".choices label")) {
      choice.hidden = !choice.textContent.toLowerCase().includes(search.value.trim().toLowerCase());
    }
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.call) submitForm(form);
  else if (form.id === "sign-in") redeem(form.elements.ticket.value.trim()).then(refresh);
  else applyFilters(form);
});

document.addEventListener("reset", ({ target }) => {
  clearProblem(target);
  delete target.dataset.edited;
  // The fields are reset only after this event.
  if (target.id === "add-provider") setTimeout(adaptProviderForm, 0, target, false);
});

/** @param {Event} event */
function onEdit({ type, target }) {
  const isSelect = target.matches("select");
  // A text field also reports a change when it loses the focus, which is no edit.
  if (type !== (isSelect ? "change" : "input")) return;
  if (target.matches("[data-find]")) findModels();
  else if (target.matches("[data-filter] *")) applyFilters(target.form);
  else if (target.form?.dataset.call) target.form.dataset.edited = "";
  if (isSelect && target.form?.id === "add-provider") adaptProviderForm(target.form, target.matches("[data-presets]"));
}

document.addEventListener("input", onEdit);
document.addEventListener("change", onEdit);
document.addEventListener("refreshed", findModels);

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-find]")) event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[type=reset]")) setTimeout(refresh);
  if (!target.matches("[aria-controls]")) return;
  const panel = document.getElementById(target.getAttribute("aria-controls"));
  panel.hidden = !panel.hidden;
  target.ariaExpanded = String(!panel.hidden);
  panel.querySelector("select, input:not([type=hidden])")?.focus();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", signInByLink);
addEventListener("storage", showAccess);

const section = `/${location.pathname.split("/")[1]}`;
document.querySelector(`.top nav [href="${CSS.escape(section)}"]`)?.setAttribute("aria-current", "page");
showAccess();
signInByLink().finally(refreshPeriodically);
