"use strict";

// Examples, labels and tags are the user's text: they go in through textContent and value, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const shown = data.rows.slice(0, data.exhibits.length);
const $ = (selector) => document.querySelector(selector);
const keyOf = (tag) => tag.toLowerCase().replaceAll("_", " ").trim().split(/\s+/).join("_");
const isSame = (one, other) => keyOf(one) === keyOf(other) || +one === +other;
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;

let state = { tags: data.tags, work: shown.map((row) => row.work), current: 0, isSaved: true };
let isKept = true;

function load() {
  try {
    state = JSON.parse(localStorage.getItem(data.key)) ?? state;
  } catch {
    isKept = false;
  }
}

function keep() {
  try {
    localStorage.setItem(data.key, JSON.stringify(state));
  } catch {
    isKept = false;
  }
}

function make(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

// The cards.

const EXHIBITS = {
  text: (item) => make("p", { dir: "auto" }, item.text),
  image: (item) => make("img", { src: item.source, alt: "the input", className: item.is_small ? "small" : "" }),
  audio: (item) => make("audio", { src: item.source, controls: true, preload: "none" }),
  html: (item) => make("iframe", { sandbox: "", srcdoc: item.source, title: "the input" }),
  table: (item) => make("table", {}, ...item.rows.map((row) => make("tr", {}, ...row.map((cell) => make("td", {}, cell))))),
};

function makeCard(row, place) {
  const { facts } = row;
  const field = (name, placeholder) =>
    make("input", { name, placeholder, ariaLabel: placeholder, autocomplete: "off", oninput: (event) => change(place, { [name]: event.target.value }) });
  const correct = field("correct", "Right label (c)");
  correct.setAttribute("list", "classes");
  const reviewed = make("input", { type: "checkbox", name: "reviewed", onchange: (event) => setReviewed(place, event.target.checked) });
  const exhibits = data.exhibits[place].flatMap((item) => [
    ...(item.name ? [make("span", { className: "name" }, item.name)] : []),
    EXHIBITS[item.kind](item),
  ]);
  const answers = ["label", "prediction", "confidence", "error"]
    .filter((name) => facts[name])
    .flatMap((name) => [make("dt", {}, name), make("dd", { className: name }, name === "confidence" ? percent(+facts[name]) : facts[name])]);
  const card = make(
    "article",
    { tabIndex: -1 },
    make("div", { className: "top" }, `id ${row.id}${facts.status ? `, ${facts.status}` : ""}`, make("label", {}, reviewed, " looked at")),
    make("div", { className: "exhibits" }, ...exhibits),
    make("dl", { className: "answers" }, ...answers),
    make("div", { className: "chips" }),
    make("div", { className: "fields" }, correct, field("notes", "Note (n)")),
  );
  card.addEventListener("focusin", () => select(place));
  return card;
}

const cards = shown.map(makeCard);

function drawCard(place) {
  const card = cards[place], work = state.work[place];
  card.classList.toggle("reviewed", work.reviewed);
  card.classList.toggle("current", place === state.current);
  card.querySelector("[name=reviewed]").checked = work.reviewed;
  for (const name of ["notes", "correct"]) {
    const input = card.querySelector(`[name=${name}]`);
    if (input.value !== work[name]) input.value = work[name];
  }
  const label = work.correct.trim(), isClass = data.classes.some((name, number) => isSame(label, name) || +label === number);
  card.querySelector("[name=correct]").setCustomValidity(label && data.classes.length && !isClass ? "This is none of the classes." : "");
  const chip = (tag) =>
    make("button", { type: "button", ariaPressed: work.tags.includes(tag), onclick: () => { go(place); toggle(place, tag); } }, tag);
  card.querySelector(".chips").replaceChildren(...state.tags.map(chip));
}

// The tally: the same shares as `yearning tally` gives.

function tagsOf(work, row) {
  const isCorrected = work.correct.trim() && !isSame(work.correct, row.facts.label ?? "");
  return isCorrected ? [...work.tags, state.tags.find((tag) => /^mislabell?ed$/.test(keyOf(tag)))] : work.tags;
}

function drawTally() {
  const rows = shown.map((row, place) => ({ ...row, work: state.work[place], isOld: row.facts.status === "still wrong" }));
  const seen = rows.filter((row) => row.work.reviewed);
  const standsFor = [false, true].map((isOld) => {
    const [all, looked] = [rows, seen].map((some) => some.filter((row) => row.isOld === isOld).length);
    return all / looked;
  });
  const weight = (some) => some.reduce((sum, row) => sum + (row.facts.error || 1) * standsFor[+row.isOld], 0);
  const line = (tag, place) => {
    const tagged = seen.filter((row) => tagsOf(row.work, row).includes(tag));
    const share = seen.length ? (data.covers * weight(tagged)) / weight(seen) : 0;
    const ceiling = data.isRate ? percent(share * data.error) : (share * data.error).toPrecision(3);
    const isRemovable = !data.tags.includes(tag) && !tagged.length;
    const remove = make("button", { type: "button", title: "Remove this tag", onclick: () => setTags(state.tags.filter((other) => other !== tag)) }, "×");
    const cells = [[place < 10 ? `${(place + 1) % 10}` : ""], isRemovable ? [tag, remove] : [tag], [`${tagged.length}`], [percent(share)]];
    const row = make("tr", {}, ...[...cells, ...(data.error === null ? [] : [[ceiling]])].map((cell) => make("td", {}, ...cell)));
    row.style.setProperty("--share", `${100 * share}%`);
    return row;
  };
  $("#tally tbody").replaceChildren(...state.tags.map(line));
  $("#progress").textContent = `${seen.length} of ${rows.length} looked at`;
  $("#saved").textContent = !isKept ? "This browser keeps nothing: save the sheet before you leave." : state.isSaved ? "" : "There are changes since the last saved sheet.";
}

function drawAll() {
  cards.forEach((_, place) => drawCard(place));
  drawTally();
}

// What a person can do.

const hasWork = (work) => Boolean(work.tags.length || work.notes.trim() || work.correct.trim());

function change(place, changes) {
  const work = { ...state.work[place], ...changes };
  state.work[place] = { ...work, reviewed: work.reviewed || hasWork(work) };
  state.isSaved = false;
  keep();
  drawCard(place);
  drawTally();
}

const setReviewed = (place, reviewed) => change(place, { reviewed });

function toggle(place, tag) {
  const { tags } = state.work[place];
  if (tag !== undefined) change(place, { tags: tags.includes(tag) ? tags.filter((other) => other !== tag) : [...tags, tag] });
}

function setTags(tags) {
  state.tags = tags;
  keep();
  drawAll();
}

function select(place) {
  cards[state.current].classList.remove("current");
  cards[(state.current = place)].classList.add("current");
  keep();
}

function go(place) {
  const card = cards[Math.max(0, Math.min(place, cards.length - 1))];
  select(cards.indexOf(card));
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

function addTag(event) {
  event.preventDefault();
  const input = event.target.querySelector("input"), name = input.value.trim(), key = keyOf(name);
  if (data.reserved.includes(key) || /^(note|comment|remark)s?(_?\d+)?$/.test(key)) {
    input.setCustomValidity("Another column of the sheet has this name.");
    return input.reportValidity();
  }
  if (key) {
    const tag = state.tags.find((other) => keyOf(other) === key) ?? name;
    if (!state.tags.includes(tag)) setTags([...state.tags, tag]);
    if (!state.work[state.current].tags.includes(tag)) toggle(state.current, tag);
  }
  input.value = "";
  go(state.current);
}

function saveSheet() {
  // A spreadsheet would run a cell that begins like a formula.
  const asText = (text) => (/^'*\s*(?!-[\d.]+(e[+-]?\d+)?$)[=+\-@]/.test(text) ? `'${text}` : text);
  const line = (cells) => `${cells.map((cell) => `"${asText(`${cell}`).replaceAll('"', '""')}"`).join(",")}\r\n`;
  const mark = (isSet) => (isSet ? "x" : "");
  const lines = data.rows.map((row, place) => {
    const work = state.work[place] ?? row.work, facts = data.facts.map((name) => row.facts[name] ?? "");
    const tags = state.tags.map((tag) => mark(work.tags.includes(tag)));
    return line([row.id, ...facts, mark(work.reviewed), work.correct.trim(), work.notes, ...tags, data.origin]);
  });
  const sheet = new Blob(["\ufeff", line(["id", ...data.facts, ...data.work, ...state.tags, "origin"]), ...lines], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(sheet), download: data.fileName }).click();
  state.isSaved = true;
  keep();
  drawTally();
}

function play() {
  const audio = cards[state.current].querySelector("audio");
  if (audio?.paused) audio.play();
  else audio?.pause();
}

const next = () => go(state.current + 1), previous = () => go(state.current - 1);
const write = (name) => () => cards[state.current].querySelector(`[name=${name}]`).focus();
const KEYS = {
  ArrowRight: next, j: next, ArrowLeft: previous, k: previous,
  Enter: () => { setReviewed(state.current, true); next(); },
  u: () => setReviewed(state.current, false),
  n: write("notes"), c: write("correct"), t: () => $("#new-tag input").focus(), p: play, s: saveSheet,
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("input:not([type=checkbox])")) {
    if (key === "Escape" || (key === "Enter" && !target.form)) go(state.current);
    return;
  }
  if (key === "Enter" && target.matches("button")) return;
  const action = /^\d$/.test(key) ? () => toggle(state.current, state.tags[(+key + 9) % 10]) : KEYS[key];
  if (action) {
    event.preventDefault();
    action();
  }
}

load();
$("main").append(...cards);
drawAll();
go(state.current);
addEventListener("keydown", onKey);
addEventListener("storage", (event) => event.key === data.key && (load(), drawAll()));
addEventListener("beforeunload", (event) => !isKept && !state.isSaved && event.preventDefault());
$("#new-tag").addEventListener("submit", addTag);
$("#new-tag input").addEventListener("input", (event) => event.target.setCustomValidity(""));
$("#save").addEventListener("click", () => { saveSheet(); go(state.current); });
