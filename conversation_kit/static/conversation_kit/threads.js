// The threads that one chat has had open or has something to send to, and which is the current one.

import { withoutEdit } from "./draft.js";
import { newId, Refused } from "./socket.js";
import { Thread } from "./thread.js";

/**
 * Dispatches "open" when another thread becomes the current one, and passes on that one's "frame"
 * and every thread's "change", "accepted" and "gone".
 */
export class Threads extends EventTarget {
  current = null;
  #byId = new Map();
  #deleting = new Set();
  #session;
  #socketUrl;
  #complete;
  #keyPrefix;
  /** Whether the storage has been read since somebody entered. */
  #isLoaded = false;
  /** The thread that is shown until it is known who is here, and so where they were. */
  #standIn = null;

  /** `name` keeps this chat's storage apart from others'. `complete` is for each `Thread`. */
  constructor({ session, name, socketUrl, complete }) {
    super();
    this.#session = session;
    this.#socketUrl = socketUrl;
    this.#complete = complete;
    this.#keyPrefix = `unsent:${name}:`;
  }

  get all() {
    return [...this.#byId.values()];
  }

  /** Make a thread the current one or, without an id, a new one. */
  open(id) {
    if (id && id === this.current?.id) return;
    const previous = this.current;
    this.current = this.#get(id);
    this.#standIn = id || previous || this.#isLoaded ? null : this.current;
    this.dispatchEvent(new Event("open"));
    previous?.hide();
    this.current.show();
  }

  /** Carry on as whoever is here now: send what waited, also from an earlier page. */
  resume(bookmarked) {
    const known = this.#isLoaded ? this.all : [];
    for (const key of this.#session.storage.tab.keys(this.#keyPrefix)) {
      const id = key.slice(this.#keyPrefix.length);
      if (!known.some((thread) => thread.id === id)) this.#get(id).load();
    }
    this.#isLoaded = true;
    if (bookmarked && bookmarked !== this.current?.id) this.#standIn?.moveTo(this.#get(bookmarked));
    this.#standIn = null;
    const isStaying =
      this.current && !(this.current.isUnused && bookmarked && bookmarked !== this.current.id);
    if (!isStaying) this.open(bookmarked);
    for (const thread of this.all) if (isStaying || thread !== this.current) thread.connect();
  }

  /** Drop them all. What they have saved stays. */
  close() {
    for (const thread of this.all) thread.close();
    this.#byId.clear();
    this.#isLoaded = false;
    this.current = this.#standIn = null;
  }

  /** Drop a thread, once `deletion` has succeeded. */
  async remove(id, deletion) {
    const thread = this.#get(id);
    this.#deleting.add(thread); // Its socket may be closed before the reply comes.
    await deletion().finally(() => this.#deleting.delete(thread));
    this.#drop(thread);
  }

  #drop(thread) {
    thread.close({ forget: true });
    this.#byId.delete(thread.id);
    if (thread === this.current) this.open();
    else this.current?.update();
  }

  #get(id) {
    if (this.#byId.has(id)) return this.#byId.get(id);
    const isNew = !id;
    id ||= newId();
    const thread = new Thread({
      id,
      isNew,
      session: this.#session,
      socketUrl: this.#socketUrl(id),
      complete: this.#complete,
      storageKey: this.#keyPrefix + id,
    });
    for (const type of ["change", "accepted"]) {
      thread.addEventListener(type, () => this.dispatchEvent(new Event(type)));
    }
    thread.addEventListener("frame", ({ detail }) => {
      if (thread === this.current) this.dispatchEvent(new CustomEvent("frame", { detail }));
    });
    thread.addEventListener("gone", () => this.#deleting.has(thread) || this.#replace(thread));
    this.#byId.set(id, thread);
    return thread;
  }

  // It was deleted elsewhere, or is somebody else's. What was written for it moves to a new one.
  #replace(gone) {
    const error = new Refused(this.#session.hasLapsed ? "signed-out" : "gone");
    const wasCurrent = gone === this.current;
    gone.takeBack(error);
    this.#drop(gone);
    const { prompt, files } = withoutEdit(gone.draft);
    const draft = { prompt, files: files.filter((file) => file.id) };
    (wasCurrent ? this.current : this.#get()).update({ draft, errors: [error] });
    this.dispatchEvent(new Event("gone"));
  }
}
