// Opens the pages of page.cpp in turn, and uses each. Says "PAGE ACTION MILLISECONDS" for every action, by the
// browser's own clock, from the event until its result has been painted.

async function use(name) {
  const time = async (action, act) => {
    const began = performance.now();
    const result = await act();
    say(`${name} ${action} ${performance.now() - began}`);
    return result;
  };
  const page = await time("open", () => openPage(name, {height: 1000}));
  const everything = page.text("#selected");
  const clear = async () => {
    if (page.text("#selected") === everything) throw new Error("the filter has changed nothing");
    await time("escape", () => page.press("Escape"));
  };

  await page.press("/");
  for (let length = 1; length <= "dict_dealloc".length; ++length)
    await time("search", () => page.enter("#search", "dict_dealloc".slice(0, length)));
  await clear();
  await page.scroll("#flame", 0.2);
  await time("frame", () => page.click("#flame [role=treeitem]:last-child"));
  await clear();
  for (const step of [1, 20, 100]) await time("span", () => page.enter("#span-from", step));
  await clear();
  for (const [type, fraction] of [["pointerdown", 0.3], ["pointermove", 0.5], ["pointerup", 0.9]])
    await time("span", () => page.point(type, fraction));
  await clear();
  await time("writer", () => page.click("#writers .scroll .row"));
  await clear();
  for (const by of ["caller", "site"]) await time("writer", () => page.enter("#writers-by", by));
  await page.focus("#hits");
  for (const key of ["ArrowDown", "PageDown", "End", "ArrowUp"]) await time("hit", () => page.press(key));
  for (const list of ["#hits .scroll", "#flame"])
    for (const fraction of [0.3, 0.6]) await time("scroll", () => page.scroll(list, fraction));
  for (let turn = 0; turn < 2; ++turn) await time("unfold", () => page.click("#every-frame"));
}

for (let round = 0; round < rounds; ++round)
  for (const name of ["short", "long"]) await use(name);
