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
    const take = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      if (area.closest("[data-no-attachments]")) return;
      const thread = this.#threads.current;
      thread.update({ errors: [] });
      for (const file of files) {
        this.#add(thread, file).catch(({ code, message }) => {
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
      // An office program copies a picture of the text along with the text.
      if (!event.clipboardData.types.includes("text/rtf")) take(event, event.clipboardData);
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
      thread.update({ errors: thread.errors.filter(({ code }) => code !== "still-uploading") });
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
    for (const [file, chip] of this.#chips) {
      if (files.includes(file)) continue;
      this.#chips.delete(file);
      chip.remove();
    }
    for (const file of files) {
      if (!this.#chips.has(file)) {
        this.#chips.set(file, this.#view.find(".uploads").appendChild(this.#view.make("upload")));
      }
      fill(this.#chips.get(file), file);
    }
  }
}

function fill(chip, file) {
  const progress = chip.querySelector("progress");
  if (!progress) return; // It is finished.
  chip.querySelector("span").textContent = file.name;
  progress.value = file.progress ?? 0;
  if (!file.id) return;
  progress.remove();
  chip.querySelector("small").textContent = file.encoding;
  const src = thumbnailOf(file);
  if (src) Object.assign(chip.querySelector("img"), { src, hidden: false });
}
