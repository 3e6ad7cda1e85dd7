// Draw the order again when the assistant has changed it. With htmx, this is one attribute.

document.addEventListener("conversation-change", async () => {
  const html = await (await fetch(location.href)).text();
  const order = new DOMParser().parseFromString(html, "text/html").getElementById("order");
  if (order) document.getElementById("order").replaceWith(order);
});
