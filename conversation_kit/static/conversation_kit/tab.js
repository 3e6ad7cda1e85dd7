// What this tab has asked for, heard and done, so that each happens once. It holds only ids.
//
// It is in storage only between two pages, because a duplicated tab gets a copy of the storage.

import { BrowserStorage } from "./storage.js";

const MAX_ENTRIES = 300;

const storage = new BrowserStorage("sessionStorage", "conversation-kit-tab:");
const memory = new Map();

export const tab = {
  get: (key) => memory.get(key),

  set(key, value) {
    memory.delete(key);
    memory.set(key, value);
    if (memory.size > MAX_ENTRIES) memory.delete(memory.keys().next().value);
  },
};

function takeOver() {
  for (const entry of storage.get("memory") ?? []) tab.set(...entry);
  storage.set("memory", null);
}

takeOver();
addEventListener("pageshow", takeOver);
addEventListener("pagehide", () => memory.size && storage.set("memory", [...memory]));
