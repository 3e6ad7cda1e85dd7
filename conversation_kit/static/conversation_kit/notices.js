// What the chat says about itself: the connection, who has it, errors, and the way to sign in.

// These are shown for as long as they hold, and cannot be dismissed.
const LASTING = ["signed-out", "barred"];
// Each try to connect checks the session first. This many take several seconds.
const TRIES = 4;
const FIX =
  "conversation_kit: the site answers, but no chat server does. The chat needs an ASGI server, as in " +
  "`daphne conversation_kit.asgi:application`. A proxy must send it /ws/chat/, with the Upgrade, Host " +
  'and X-Forwarded-Proto headers. See "Beside WSGI" in the docs.';

export function addNotices({ view, session, threads }) {
  const signInLinks = view.root.querySelectorAll("a.sign-in");
  // Those since the last open socket that reached the site, so that the network is not to blame.
  let tries = 0;

  function draw() {
    const { connection, problems, state, isNew } = threads.current;
    if (!connection.endsWith("connecting")) tries = 0;
    view.find(".connection").dataset.state = connection;
    view.setText(".connection", connection.endsWith("connecting") ? view.word(connection) : "");

    // On a site with guests, someone whose sign-in has run out finds themselves in an empty chat.
    const hasLapsed = session.hasLapsed && isNew;
    const outage = tries >= TRIES && "no-server";
    const lasting = hasLapsed
      ? "signed-out"
      : (LASTING.find((code) => code === connection) ?? outage);
    const others = problems.filter(({ code }) => !LASTING.includes(code));
    const shown = lasting ? [...others, { code: lasting }] : others;
    view.find(".problem").hidden = !shown.length;
    view.setText(".problem span", shown.map((error) => view.explain(error)).join("\n"));
    view.find('[data-action="dismiss-errors"]').hidden = !others.length;
    for (const link of signInLinks) {
      link.hidden = link.dataset.for !== (hasLapsed ? "signed-out" : session.state);
      returnHere(link);
    }

    const news = view.word(`handover-${state.handover.state}`) ?? "";
    view.find(".panel").dataset.handover = state.handover.state;
    view.setText(
      ".handover",
      news.replace("{name}", () => state.handover.name),
    );
  }

  threads.addEventListener("change", draw);
  session.addEventListener("status", ({ detail: status }) => {
    if (!view.root.isConnected || !threads.current) return;
    // Someone who is known and has no socket yet is not waiting for one.
    const isTrying = threads.current.connection === "reconnecting" || session.state === "unknown";
    tries = status && isTrying ? tries + 1 : 0;
    if (tries === TRIES) console.error(FIX);
    draw();
  });
  view.on({ "dismiss-errors": () => threads.current.update({ errors: [] }) });
  // The host may have changed its URL since the link was drawn.
  for (const link of signInLinks) link.addEventListener("click", () => returnHere(link));
}

function returnHere(link) {
  const url = new URL(link.href);
  url.searchParams.set("next", location.pathname + location.search + location.hash);
  link.href = url;
}
