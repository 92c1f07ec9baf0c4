// Whatever comes from the server is set as text, never as markup.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function notify(text, secret) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  if (secret) notice.appendChild(document.createElement("code")).textContent = secret;
  notice.hidden = !text;
}

async function submit(form) {
  const { post, delete: remove, body, confirm: question } = form.dataset;
  if (question && !confirm(question)) return;
  const values = JSON.parse(body ?? "{}");
  for (const field of all("[name]", form)) {
    values[field.name] = { checkbox: field.checked, number: field.valueAsNumber }[field.type] ?? field.value;
  }
  const response = await fetch(post ?? remove, {
    method: post ? "POST" : "DELETE",
    headers: { "Content-Type": "application/json", "X-Nightforge": "1" },
    body: post && JSON.stringify(values),
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) return notify(answer.error ?? `The server answered ${response.status}.`);
  if ("stay" in form.dataset) return notify("");
  if (answer.secret) sessionStorage.setItem("secret", answer.secret);
  if (answer.message) sessionStorage.setItem("message", answer.message);
  location.reload();
  await new Promise(() => {}); // the button stays off until the page is replaced, so a double click acts once
}

for (const form of all("form[data-post], form[data-delete]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    button.disabled = true;
    await submit(form).catch(() => notify("The server does not answer."));
    button.disabled = false;
  });
}

if (sessionStorage.getItem("secret")) {
  notify("Copy it now. It is not shown again.", sessionStorage.getItem("secret"));
  sessionStorage.removeItem("secret");
}

if (sessionStorage.getItem("message")) {
  notify(sessionStorage.getItem("message"));
  sessionStorage.removeItem("message");
}

for (const time of all("time")) {
  time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

for (const badge of all("[data-receipts]")) {
  fetch(badge.dataset.receipts).then((response) => response.json()).then(({ status = "cannot tell", detail, error }) => {
    Object.assign(badge, { textContent: `receipts: ${status}`, className: `badge ${status}`, title: detail ?? error });
    if (status === "tampered") notify(detail);
  });
}

const charts = all(".chart").map((place) => [place, place.querySelector("script").textContent]);
if (charts.length) {
  const draw = () => {
    const style = getComputedStyle(document.documentElement);
    const colour = (_, value) => (value?.startsWith?.("--") ? style.getPropertyValue(value).trim() : value);
    for (const [place, figure] of charts) {
      Plotly.react(place, { ...JSON.parse(figure, colour), config: { displayModeBar: false, responsive: true } });
    }
  };
  document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload: draw }));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
