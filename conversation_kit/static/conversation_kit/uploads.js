// The files in the composer, from picking, pasting or dropping to their ids.

import { withoutFile } from "./draft.js";
import { thumbnailOf } from "./files.js";
import { Refused } from "./socket.js";

export class Uploads {
  #view;
  #api;
  #threads;
  #limits;
  /** The chip of each of the draft's files. */
  #chips = new Map();
  /** What the server says of each of these files, if they share one message. */
  #together = { ids: "", notes: {} };

  constructor({ view, api, threads }, limits) {
    this.#view = view;
    this.#api = api;
    this.#threads = threads;
    this.#limits = limits;
    threads.addEventListener("change", () => this.#draw());
    view.on({ "remove-file": (button) => this.#remove(button.closest(".upload")) });
    if (limits.files) this.#listen();
  }

  #listen() {
    const picker = this.#view.find('input[type="file"]');
    const area = this.#view.find(".conversation");
    const take = (event, { files, items = [] }) => {
      if (!files.length) return;
      event.preventDefault();
      if (area.closest("[data-no-attachments]")) return;
      const thread = this.#threads.current;
      thread.update({ errors: [] });
      const entries = [...items].filter(({ kind }) => kind === "file");
      for (const [index, file] of [...files].entries()) {
        const isFolder = entries[index]?.webkitGetAsEntry()?.isDirectory;
        const adding = isFolder ? Promise.reject(new Refused("folder")) : this.#add(thread, file);
        adding.catch(({ code, message }) => {
          thread.addError({ code, message, about: file.name });
        });
      }
    };
    this.#view.on({ attach: () => picker.click() });
    picker.addEventListener("change", (event) => {
      take(event, picker);
      picker.value = "";
    });
    area.addEventListener("paste", (event) => {
      if (!isText(event.clipboardData)) take(event, event.clipboardData);
    });
    area.addEventListener("dragover", (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      area.classList.add("dropping");
    });
    area.addEventListener("dragleave", () => area.classList.remove("dropping"));
    area.addEventListener("drop", (event) => {
      area.classList.remove("dropping");
      take(event, event.dataTransfer);
    });
  }

  async #add(thread, picked) {
    const { draft } = thread;
    if (picked.size > this.#limits.bytes) throw new Refused("file-too-large");
    if (draft.files.length >= this.#limits.files) throw new Refused("too-many-files");
    const file = { name: picked.name, progress: 0, upload: new AbortController() };
    const { signal } = file.upload;
    const note = (values) => {
      Object.assign(file, values);
      thread.update();
    };
    thread.update({ draft: { ...draft, files: [...draft.files, file], runId: undefined } });
    try {
      const onProgress = (progress) => note({ progress });
      note({ ...(await this.#api.upload(picked, { onProgress, signal })), upload: undefined });
    } catch (error) {
      if (signal.aborted) return;
      thread.update({ draft: withoutFile(thread.draft, file) });
      throw error;
    }
  }

  #remove(chip) {
    const thread = this.#threads.current;
    const file = thread.draft.files.find((file) => this.#chips.get(file) === chip);
    file.upload?.abort();
    thread.update({ draft: withoutFile(thread.draft, file) });
    this.#view.focusComposer();
    if (file.id) this.#api.discard(file).catch(() => {}); // It would expire anyway.
  }

  #draw() {
    const { files } = this.#threads.current.draft;
    this.#askForNotes(files.filter((file) => file.id).map((file) => file.id));
    for (const [file, chip] of this.#chips) {
      if (files.includes(file)) continue;
      this.#chips.delete(file);
      chip.remove();
    }
    for (const file of files) {
      if (!this.#chips.has(file)) {
        this.#chips.set(file, this.#view.find(".uploads").appendChild(this.#view.make("upload")));
      }
      fill(this.#chips.get(file), file, this.#together.notes[file.id] ?? file.notes ?? []);
    }
  }

  // A message has room for only so much, so one file can cut another short.
  async #askForNotes(uploaded) {
    const ids = uploaded.length > 1 ? uploaded.join() : "";
    if (ids === this.#together.ids) return;
    const together = { ids, notes: ids ? this.#together.notes : {} };
    this.#together = together;
    if (!ids) return;
    together.notes = await this.#api.notes(ids).catch(() => ({})); // Each still has its own.
    this.#draw();
  }
}

// Many programs copy a picture of the text along with it. A copied file or image comes with its
// name or its address as text, which is not what was meant.
function isText(clipboard) {
  const [text, html] = ["text/plain", "text/html"].map((type) => clipboard.getData(type).trim());
  const namesFile = [...clipboard.files].some(({ name }) => text.includes(name));
  const isOnlyImage = html && !html.replace(/<[^>]*>/g, "").trim();
  return Boolean(text) && !namesFile && !isOnlyImage;
}

function fill(chip, file, notes) {
  const [note, words] = [chip.querySelector("small"), notes.join(" ")];
  if (note.textContent !== words) note.textContent = words; // Or it would be read out again.
  const progress = chip.querySelector("progress");
  if (!progress) return; // It is finished.
  chip.querySelector("span").textContent = file.name;
  progress.value = file.progress ?? 0;
  if (!file.id) return;
  progress.remove();
  const src = thumbnailOf(file);
  if (src) Object.assign(chip.querySelector("img"), { src, hidden: false });
}
