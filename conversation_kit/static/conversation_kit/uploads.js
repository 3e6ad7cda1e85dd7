// The files in the composer, from picking, pasting or dropping to their ids.

import { Refused } from "./socket.js";

export class Uploads {
  #view;
  #api;
  #limits;
  #changed;
  /** By chip: `{ attachment }` once it is uploaded, and until then `{ abort }`. */
  #chips = new Map();

  constructor(view, api, limits, changed) {
    this.#view = view;
    this.#api = api;
    this.#limits = limits;
    this.#changed = changed;
    view.on({ "remove-file": (button) => this.#remove(button.closest(".upload")) });
    if (limits.files) this.#listen();
  }

  get busy() {
    return [...this.#chips.values()].some((chip) => !chip.attachment);
  }

  get attachments() {
    return [...this.#chips.values()].flatMap((chip) => chip.attachment ?? []);
  }

  set attachments(attachments) {
    // One that is still on its way stays, so that it does not vanish without a word.
    for (const [chip, { attachment }] of this.#chips) if (attachment) this.#drop(chip);
    for (const attachment of attachments) this.#finish(this.#chip(attachment.name), attachment);
  }

  #listen() {
    const picker = this.#view.find('input[type="file"]');
    const area = this.#view.find(".conversation");
    const take = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      this.#view.complain(null);
      for (const file of files) this.#view.attempt(() => this.#add(file));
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

  async #add(file) {
    const about = { about: file.name };
    if (this.#chips.size >= this.#limits.files) throw new Refused("too-many-files");
    if (file.size > this.#limits.bytes) throw Object.assign(new Refused("file-too-large"), about);
    const chip = this.#chip(file.name);
    const abort = new AbortController();
    this.#chips.set(chip, { abort });
    const onProgress = (share) => chip.querySelector("progress").setAttribute("value", share);
    try {
      this.#finish(chip, await this.#api.upload(file, { onProgress, signal: abort.signal }));
      this.#changed();
    } catch (error) {
      if (abort.signal.aborted) return;
      this.#drop(chip);
      throw Object.assign(error, about);
    }
  }

  #chip(name) {
    const chip = this.#view.make("upload");
    chip.querySelector("span").textContent = name;
    return this.#view.find(".uploads").appendChild(chip);
  }

  #finish(chip, attachment) {
    this.#chips.set(chip, { attachment });
    chip.querySelector("progress").remove();
    if (attachment.mediaType.startsWith("image/")) {
      Object.assign(chip.querySelector("img"), { src: attachment.url, hidden: false });
    }
  }

  #drop(chip) {
    this.#chips.get(chip).abort?.abort();
    this.#chips.delete(chip);
    chip.remove();
  }

  #remove(chip) {
    const { attachment } = this.#chips.get(chip);
    this.#drop(chip);
    this.#changed();
    this.#view.find(".composer textarea").focus();
    if (attachment) this.#api.discard(attachment).catch(() => {}); // It would expire anyway.
  }
}
