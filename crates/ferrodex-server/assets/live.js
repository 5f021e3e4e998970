// Keeps the page up to date by fetching it again, and says in the header whether it is.

import { morphChildren } from "./morph.js";
import { request } from "./session.js";

const REFRESH_MS = 1500;
/** The header says that the page is behind once a refresh has taken this long. */
const LATE_MS = 5000;
const TIMEOUT_MS = 30000;

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");

/** Counts refreshes, so that a slow response cannot overwrite a later one. */
let startedCount = 0;
let latestShown = 0;
let updatedAt = new Date();

/**
 * @param {string} tone
 * @param {string} label
 */
function showPulse(tone, label) {
  pulse.className = `state ${tone}`;
  if (pulse.textContent !== label) pulse.textContent = label;
}

/** @param {string} cause */
function showBehind(cause) {
  showPulse("bad", `${cause}; last updated at ${updatedAt.toLocaleTimeString()}`);
}

/** Fetches this page again, and applies what has changed. It never fails. */
export async function refresh() {
  const thisRefresh = ++startedCount;
  const currentUrl = () => location.pathname + location.search;
  const url = currentUrl();
  const showSilence = () => thisRefresh > latestShown && showBehind("ferrodex does not answer");
  const lateTimer = setTimeout(showSilence, LATE_MS);
  try {
    const response = await request(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (thisRefresh < latestShown || url !== currentUrl()) return;
    latestShown = thisRefresh;
    show(page, response.status >= 500);
  } catch {
    showSilence();
  } finally {
    clearTimeout(lateTimer);
  }
}

/**
 * @param {Document} page
 * @param {boolean} isOutage An outage may pass, so the page and what is typed into it stay.
 */
function show(page, isOutage) {
  const fresh = page.querySelector("main");
  if (!fresh || isOutage) return showBehind(fresh?.querySelector("h1").textContent ?? "ferrodex does not answer");
  const focused = document.activeElement;
  document.title = page.title;
  morphChildren(main, fresh);
  if (focused !== document.activeElement) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  updatedAt = new Date();
  if (main.querySelector("#behind")) showPulse("warn", "Behind");
  else showPulse("good", "Live");
  main.dispatchEvent(new Event("refreshed", { bubbles: true }));
}

/** Refreshes the page while it is visible. A page that is slow to make is fetched less often. */
export async function refreshPeriodically() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  const pause = Math.min(2 * (performance.now() - began), LATE_MS);
  setTimeout(refreshPeriodically, Math.max(REFRESH_MS, pause));
}
