// Appended to a page by page_test.cpp: uses it as a person would, and writes down what it then shows.
const observations = [];
const textOf = selector => [...document.querySelectorAll(selector)].map(each => each.textContent).join("|");
const observe = (label, selector) => observations.push(`${label}=${textOf(selector)}`);
const frameNamed = name => [...document.querySelectorAll("#flame button")].find(each => each.textContent === name);
const press = key => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
const enter = (id, value) => {
  document.getElementById(id).value = value;
  document.getElementById(id).dispatchEvent(new Event("input", {bubbles: true}));
};
const counts = "#writers td:is(:first-child, .name)";

observe("writers", counts);
observe("notices", "#notices");
observe("list", "#hits-note");

frameNamed("seldom").click();
observe("zoomed", counts);
press("Escape");

[...document.querySelectorAll("#writers tbody tr")].find(row => row.textContent.includes("rare")).click();
observe("rare", "#detail-title, #detail .name");
press("Escape");

enter("search", "WORK");
observe("search", "#flame-note");
press("Escape");

enter("span-to", 100);
const early = parseInt(textOf("#selected").replace(/,/g, ""));
enter("span-to", 200);
enter("span-from", 100);
const late = parseInt(textOf("#selected").replace(/,/g, ""));
observations.push(`halves=${Math.abs(early - late) < 50} ${early + late}`);
press("Escape");

frameNamed("all").focus();
for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"]) press(key);
observe("focus", ":focus");
document.querySelector("#hits [tabindex='0']").focus();
press("End");
observe("end", "#detail-title");

observations.push(`markup=${document.querySelectorAll("#injected").length}`);
document.body.textContent = `\n${observations.join("\n")}\n`;
