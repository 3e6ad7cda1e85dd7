// One thread's side of the protocol, in memory, so that a test decides when each frame arrives.

export class PretendServer {
  /** The stored questions: `{ id, prompt }`. */
  turns = [];
  waiting = [];
  live = null;
  interrupts = [];
  handover = "";
  /** The words of every prompt that has become a run, and of the edits that then failed. */
  answered = new Set();
  undone = new Set();
  /** One tab may withdraw a prompt that the other, which has missed its acknowledgement, resends. */
  withdrawn = new Set();
  /** The request whose failure left the old turns, until a question is stored after it. */
  failedRedo = null;
  sockets = new Set();
  #runIds = new Set();
  #undoneRuns = [];
  #count = 0;

  /** A class to stand in for `WebSocket`. */
  get Socket() {
    const server = this;
    return class {
      static OPEN = 1;
      readyState = 1;
      toServer = [];
      toClient = [];
      constructor() {
        server.sockets.add(this);
        server.#redraw(this);
      }
      send(text) {
        this.toServer.push(JSON.parse(text));
      }
      close() {
        server.sockets.delete(this);
      }
    };
  }

  /** Take a socket's next frame. The reply races with what all sockets are told. */
  read(socket, isReplyFirst) {
    const [frame, place] = [socket.toServer.shift(), socket.toClient.length];
    const reply = frame.type ? this.#obey(frame) : this.#accept(frame);
    const at = isReplyFirst ? place : socket.toClient.length;
    if (reply) socket.toClient.splice(at, 0, { runId: frame.runId, ...reply });
  }

  /** End the live run as success, interrupt, cancelled, failed or retried. */
  end(how) {
    const run = this.live;
    if (!run) return;
    const failure = { type: "RUN_ERROR", code: "agent_error", message: run.runId };
    if (how === "retried") {
      this.#tell({ ...failure, willRetry: true });
      Object.assign(run, { attemptId: this.#newId(), questionId: this.#newId() });
      return this.#redrawAll();
    }
    this.live = null;
    const isUndone = run.replace && ["failed", "cancelled"].includes(how);
    this.failedRedo = isUndone ? this.failedRedo : null;
    if (isUndone) {
      if (how === "failed") this.failedRedo = run.runId;
      this.#undoneRuns.push({
        runId: run.runId,
        code: how === "failed" ? failure.code : undefined,
      });
      if (run.prompt) this.undone.add(run.prompt);
    } else if (!run.resume) this.turns = [...this.#before(run), { id: run.questionId }];
    this.interrupts = how === "interrupt" ? [{ id: this.#newId(), metadata: {} }] : [];
    const outcome = { type: how, interrupts: this.interrupts };
    this.#tell(how === "failed" ? failure : { type: "RUN_FINISHED", outcome });
    if (isUndone) this.#redrawAll();
    this.#advance();
  }

  has(words) {
    const isWaiting = this.waiting.some(({ prompt }) => prompt === words);
    return isWaiting || (this.answered.has(words) && !this.undone.has(words));
  }

  handOver(state) {
    this.handover = state;
    this.#tell({ type: "handover", state });
  }

  #obey({ type, runId }) {
    const place = this.waiting.findIndex((prompt) => prompt.runId === runId);
    if (type === "promote") return this.#promote(place);
    if (place >= 0) {
      this.withdrawn.add(this.waiting.splice(place, 1)[0].prompt);
      this.#tellQueue();
    } else if (this.live?.runId === runId) this.end("cancelled");
    if (type !== "withdraw") return null;
    return this.#runIds.has(runId) ? refused("too_late") : { type: "withdrawn" };
  }

  #promote(place) {
    if (place >= 0) {
      this.waiting.unshift(...this.waiting.splice(place, 1));
      this.#tellQueue();
      this.end("cancelled");
    }
    return { type: "promoted" };
  }

  #accept(request) {
    const { runId, prompt, replace, resume, ifBusy } = request;
    const isWaiting = this.waiting.some((other) => other.runId === runId);
    if (isWaiting || this.#runIds.has(runId)) return refused("duplicate");
    if (prompt?.endsWith("!")) return refused("too_large");
    if (replace && !this.turns.some(({ id }) => id === replace)) return refused("stale");
    if (resume && resume[0].interruptId !== this.interrupts[0]?.id) return refused("invalid");
    if (ifBusy && (this.live || this.interrupts.length || this.waiting.length)) {
      this.waiting.push({ runId, prompt });
      this.#tellQueue();
      return { type: "queued" };
    }
    return this.live ? refused("busy") : this.#start(request);
  }

  #advance() {
    if (!this.waiting.length || this.interrupts.length) return;
    const next = this.waiting.shift();
    this.#start(next);
    this.#tellQueue();
  }

  #start(request) {
    this.live = { ...request, questionId: this.#newId() };
    this.interrupts = [];
    this.#runIds.add(request.runId);
    this.answered.add(request.prompt);
    if (request.replace) this.#redrawAll();
    else this.#tell(this.#started);
  }

  get #started() {
    const { runId, attemptId, questionId, resume } = this.live;
    const ids = attemptId ? { runId: attemptId, parentRunId: runId } : { runId };
    return { type: "RUN_STARTED", ...ids, input: { messages: resume ? [] : [{ id: questionId }] } };
  }

  #before(run) {
    const place = this.turns.findIndex(({ id }) => id === run?.replace);
    return place < 0 ? this.turns : this.turns.slice(0, place);
  }

  #redraw(socket) {
    const { live, interrupts, handover } = this;
    const messages = this.#before(live).map(({ id }) => ({ id, role: "user" }));
    const queued = [...this.waiting];
    socket.toClient.push({ type: "thread", title: "", messages, queued, interrupts, handover });
    socket.toClient.push({ type: "ready", live: Boolean(live), undone: [...this.#undoneRuns] });
    if (live) socket.toClient.push(this.#started);
  }

  #redrawAll() {
    for (const socket of this.sockets) this.#redraw(socket);
  }

  #tellQueue() {
    this.#tell({ type: "queue", queued: [...this.waiting] });
  }

  #tell(frame) {
    for (const socket of this.sockets) socket.toClient.push(frame);
  }

  #newId() {
    return `id${++this.#count}`;
  }
}

function refused(code) {
  return { type: "refused", code, message: code };
}
