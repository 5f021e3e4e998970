// Submits the forms to the API, and marks the field that it refuses.

import { refresh } from "./live.js";
import { prose, showNotice } from "./notice.js";
import { request } from "./session.js";

/**
 * Builds the JSON body of a form. Checkboxes and the lines of a text area become arrays. Empty fields are left out.
 * A name such as `when.model` makes a nested object, and `data-json` marks a value that is not text.
 * @param {HTMLFormElement} form
 * @returns {object}
 */
function bodyOf(form) {
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of form.querySelectorAll("[name]:not([data-path], :disabled)")) {
    const value = field.value.trim();
    const [outer, inner] = field.name.split(".");
    const [parent, name] = inner ? [(body[outer] ??= {}), inner] : [body, outer];
    if (field.type === "checkbox") {
      parent[name] ??= [];
      if (field.checked) parent[name].push(field.value);
    } else if (field.type === "textarea") {
      parent[name] = value.split(/\s*[\n,]\s*/).filter(Boolean);
    } else if (value && "json" in field.dataset) {
      parent[name] = field.type === "number" ? field.valueAsNumber : JSON.parse(value);
    } else if (value || field.required) {
      // A required field that holds only spaces is sent, so that the server refuses it.
      parent[name] = value || field.value;
    }
  }
  return body;
}

/** @param {HTMLFormElement} form */
export function clearProblem(form) {
  form.querySelector(".problem")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

/**
 * Shows why a form was refused: under the field at fault if that is known, and otherwise at the form's end.
 * @param {HTMLFormElement} form
 * @param {string} reason
 * @param {string | null} [param] The field, or a path that starts with it.
 */
function showProblem(form, reason, param) {
  const fields = [...form.querySelectorAll("label [name]:not(:disabled)")];
  if (!fields.length) return showNotice(reason, false);
  const problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
  problem.append(...prose(`${reason.replace(/\.$/, "")}. Nothing was changed.`));
  // A refresh would otherwise remove the message.
  form.dataset.edited = "";
  const field = fields.find(({ name, type }) => type !== "checkbox" && `${param}.`.startsWith(`${name}.`));
  if (!field) return form.append(problem);
  field.closest("label").after(problem);
  field.ariaInvalid = "true";
  field.focus();
}

/**
 * Submits a form to the API. `data-call` gives the method, and a field with `data-path` is appended to the URL.
 * @param {HTMLFormElement} form
 */
export async function submitForm(form) {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  clearProblem(form);
  const name = form.querySelector("[data-path]")?.value.trim();
  // A URL cannot carry these.
  if (["", ".", ".."].includes(name)) return showProblem(form, "write a name with a letter or a digit", "name");
  const action = form.getAttribute("action");
  const version = form.closest("[data-version]")?.dataset.version;
  form.ariaBusy = "true";
  try {
    const options = { method: form.dataset.call, body: bodyOf(form), version };
    const response = await request(action + encodeURIComponent(name ?? ""), options);
    const answer = await response.json();
    if (!response.ok) return showProblem(form, answer.error.reason ?? answer.error.message, answer.error.param);
    form.reset();
    await refresh();
    keepEditsValid(form, action, version);
    showNotice(answer.message, answer.ok);
  } catch {
    showNotice("ferrodex does not answer. Is it still running?", false);
  } finally {
    form.ariaBusy = null;
  }
}

/**
 * Saving one form of an entry changes the entry's version. Its other forms that are half filled take the new version,
 * since the change was the user's own.
 * @param {HTMLFormElement} saved
 * @param {string} action
 * @param {string | undefined} oldVersion
 */
function keepEditsValid(saved, action, oldVersion) {
  if (!oldVersion || !saved.isConnected) return;
  for (const form of document.querySelectorAll("form[data-edited]")) {
    if (form.getAttribute("action") === action && form.dataset.version === oldVersion) {
      form.dataset.version = saved.closest("[data-version]").dataset.version;
    }
  }
}

/**
 * Adapts the form that adds a provider to its preset and protocol. A preset fixes the name and the protocol. It also
 * supplies the URL, unless that has a placeholder such as `{region}` for the user to fill in. A cloud needs no URL.
 * @param {HTMLFormElement} form
 * @param {boolean} isNewPreset
 */
export function adaptProviderForm(form, isNewPreset) {
  const preset = form.querySelector("[data-presets]").selectedOptions[0];
  const { url } = preset.dataset;
  const { name, baseUrl, adapter } = form.elements;
  if (isNewPreset) {
    if (url || name.readOnly) name.value = preset.value;
    // A URL that the user has typed stays.
    if (!baseUrl.value || baseUrl.value === baseUrl.placeholder) baseUrl.value = url?.includes("{") ? url : "";
  }
  name.readOnly = Boolean(url);
  adapter.disabled = Boolean(url);
  const cloudFields = [...form.querySelectorAll("[data-cloud]")];
  for (const field of cloudFields) field.disabled = field.dataset.cloud !== (preset.value || adapter.value);
  baseUrl.placeholder = url ?? "https://host/v1";
  baseUrl.required = url ? url.includes("{") : cloudFields.every((field) => field.disabled);
}
