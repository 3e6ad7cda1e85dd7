// Two tabs act at random on one thread, over connections that lag and break. Whenever all has
// arrived, each has to show what a fresh tab does, and no word that was written may be lost.

import assert from "node:assert/strict";
import { setMaxListeners } from "node:events";
import process from "node:process";
import { setImmediate as settled } from "node:timers/promises";
import { BLANK_DRAFT } from "../../conversation_kit/static/conversation_kit/draft.js";
import { Thread } from "../../conversation_kit/static/conversation_kit/thread.js";
import { PretendServer } from "./pretend-server.js";

const STEPS = 150;
const ENDINGS = ["success", "success", "failed", "failed", "interrupt", "retried"];

// A socket reconnects when it hears that the browser is online, and never by the clock.
const browser = new EventTarget();
setMaxListeners(0, browser);
globalThis.addEventListener = (...values) => browser.addEventListener(...values);
globalThis.setTimeout = () => {};

class Tab {
  #stored = new Map();

  constructor() {
    this.load();
  }

  load() {
    const tab = {
      get: (key) => JSON.parse(this.#stored.get(key) ?? "null"),
      set: (key, value) => this.#stored.set(key, JSON.stringify(value)),
    };
    const session = { state: "user", canChat: true, check: async () => {}, storage: { tab } };
    this.thread?.close();
    this.thread = new Thread({ id: "t", session, socketUrl: "ws://test/", complete: (f) => f });
    this.thread.load();
    this.thread.show();
  }

  get shown() {
    const { activity, waiting, requests, connection, state } = this.thread;
    const { question, interrupts, isWithPerson } = state;
    const queue = waiting.map(({ prompt, command }) => [prompt, command]);
    return { activity, queue, requests, connection, question, interrupts, isWithPerson };
  }

  get words() {
    const { prompt, aside } = this.thread.draft;
    return [prompt, ...(aside ? [aside.prompt] : [])].flatMap((text) => text.split("\n\n"));
  }
}

class Trial {
  server = new PretendServer();
  written = [];
  /** What was in a draft when its writer cleared it. */
  discarded = new Set();

  constructor(seed) {
    this.seed = seed;
    globalThis.WebSocket = this.server.Socket;
    this.tabs = [new Tab(), new Tab()];
  }

  pick(choices) {
    this.seed = (Math.imul(this.seed, 1664525) + 1013904223) >>> 0;
    return choices[Math.floor((this.seed / 2 ** 32) * choices.length)];
  }

  write(tab, replace) {
    // The server refuses a prompt that ends in "!".
    const prompt = `words ${this.written.length}${this.pick(["", "", "", "", "!"])}`;
    this.written.push(prompt);
    tab.thread.ask({ prompt, files: [], replace });
  }

  deliver(socket) {
    const frame = socket?.toClient.shift();
    if (frame) socket.onmessage({ data: JSON.stringify(frame) });
  }

  read(socket) {
    if (socket?.toServer.length) this.server.read(socket, this.pick([true, false]));
  }

  async step() {
    const [tab, socket] = [this.pick(this.tabs), this.pick([...this.server.sockets])];
    const { thread } = tab;
    const { question, interrupts } = thread.state;
    const waiting = this.pick(thread.waiting.filter(({ command }) => !command));
    const canRedo = question && thread.activity === "idle";
    await this.pick([
      ...Array(8).fill(() => this.deliver(socket)),
      ...Array(4).fill(() => this.read(socket)),
      ...Array(3).fill(() => this.server.end(this.pick(ENDINGS))),
      ...Array(2).fill(() => this.write(tab)),
      () => canRedo && this.write(tab, question),
      () => canRedo && thread.regenerate(question),
      () => void (interrupts.length && thread.decide(interrupts[0].id, true)),
      () => thread.stop(),
      () => waiting && thread.withdraw(waiting.runId, waiting.prompt),
      () => waiting && thread.promote(waiting.runId),
      () => this.server.handOver(this.pick(["", "", "waiting", "taken"])),
      () => socket?.onclose({ code: 1006 }),
      () => browser.dispatchEvent(new Event("online")),
      () => tab.load(),
      () => this.check(),
    ])();
    await settled();
  }

  async drain() {
    browser.dispatchEvent(new Event("online"));
    await settled();
    const isBusy = ({ toClient, toServer }) => toClient.length || toServer.length;
    const busy = () => [...this.server.sockets].filter(isBusy);
    while (busy().length) {
      this.pick([this.deliver, this.read]).call(this, this.pick(busy()));
      await settled();
    }
  }

  async check() {
    const { server, tabs } = this;
    await this.drain();
    const fresh = new Tab();
    await this.drain();
    for (const tab of tabs) {
      assert.deepEqual(tab.shown, fresh.shown);
      // A run's error stands alone only for a regeneration that left no trace in the chat.
      for (const { code, question } of tab.thread.problems) {
        assert.notEqual(code, "duplicate");
        if (code === "agent_error" && question)
          assert.ok(server.failedRedo && !server.live?.prompt);
      }
      for (const words of tab.words.filter(Boolean)) {
        assert.ok(!server.has(words) || server.withdrawn.has(words), `twice: ${words}`);
        this.discarded.add(words);
      }
      tab.thread.update({ draft: BLANK_DRAFT });
    }
    fresh.thread.close();
    for (const words of this.written) {
      assert.ok(server.has(words) || this.discarded.has(words), `lost: ${words}`);
    }
  }
}

const seeds = Number(process.argv[2]);
for (let seed = 1; seed <= seeds; seed++) {
  const trial = new Trial(seed);
  try {
    for (let step = 0; step < STEPS; step++) await trial.step();
    await trial.check();
  } catch (error) {
    throw new Error(`seed ${seed}`, { cause: error });
  }
  for (const tab of trial.tabs) tab.thread.close();
}
console.log(`${seeds} seeds`);
