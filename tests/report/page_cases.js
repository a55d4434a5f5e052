// Uses the pages of page_test.cpp as a person would. Says "ok" or what went wrong, for each case.

async function test(name, body) {
  try {
    await body();
    say(`ok: ${name}`);
  } catch (error) {
    say(`${name}: ${error.message}\n${error.stack}`);
  }
}

function check(actual, expected) {
  if (expected instanceof RegExp ? !expected.test(actual) : actual !== expected)
    throw new Error(`got ${actual}, not ${expected}`);
}

const writers = "#writers .scroll .row";
const countsOf = page => page.text(`${writers} > :first-child, ${writers} .name`);
const countOf = page => parseInt(page.text("#selected").replace(/,/g, ""));
const frames = "#flame [role=treeitem]";
const chosenHit = "#hits [aria-selected=true]";

/** What `action` makes the page write on the chart, and the number of rectangles in each colour. */
async function chartAfter(page, action) {
  const pen = page.one("#chart").getContext("2d");
  const drawn = {texts: [], rectangles: []};
  pen.fillText = text => drawn.texts.push(text);
  pen.fillRect = () => drawn.rectangles.push(pen.fillStyle);
  await action();
  const marksOf = variable => {
    pen.fillStyle = page.window.getComputedStyle(page.one("html")).getPropertyValue(variable);
    return drawn.rectangles.filter(style => style === pen.fillStyle).length;
  };
  return {text: drawn.texts.join("|"), marksOf};
}

/** Is all of its text inside it, and inside the window's width? */
function isWhole(page, element) {
  const range = page.document.createRange();
  range.selectNodeContents(element);
  const {width, right} = range.getBoundingClientRect();
  return width > 0 && right <= element.getBoundingClientRect().right + 1 && right <= page.one("html").clientWidth;
}

await test("a long run has exact counts under each filter", async () => {
  const page = await openPage("flood");
  check(countsOf(page), "29,999|often|10,000|seldom|1|rare");
  check(page.text("#hits-note"), /of 40,000 are listed/);
  await page.click(frames, "seldom");
  check(countsOf(page), "10,000|seldom");
  await page.press("Escape");
  await page.click(writers, "rare");
  check(page.text("#detail-title, #detail .function"), "Hit 20,001|rare|main");
  await page.click("#filters .chip");
  await page.enter("#span-to", 100);
  const early = countOf(page);
  await page.enter("#span-to", 200);
  await page.enter("#span-from", 100);
  check(early + countOf(page), 40000);
  check(Math.abs(early - 20000) < 25, true);
  await page.press("Escape");
  await page.point("pointerdown", 0.3);
  await page.point("pointerup", 0.5);
  check(countOf(page) > 8000 && countOf(page) < 11000, true);
});

await test("every listed hit can be reached, and only those near the screen are elements", async () => {
  const page = await openPage("flood");
  const rowAt = fraction => {
    const {left, top, height} = page.one("#hits .scroll").getBoundingClientRect();
    return page.document.elementFromPoint(left + 20, top + fraction * height).closest(".row").firstChild.textContent;
  };
  await page.focus("#hits");
  await page.scroll("#hits .scroll", 0.5);
  check(rowAt(0.5), /^(19|20),\d\d\d$/);
  await page.scroll("#hits .scroll", 1);
  check(rowAt(0.98), "40,000");
  await page.press("End");
  check(page.text("#detail-title"), "Hit 40,000");
  check(page.all("main *").length < 1000, true);
});

await test("a search narrows the count, the writers, the hits and the chart", async () => {
  const page = await openPage("flood");
  const chart = await chartAfter(page, () => page.enter("#search", "SELDOM "));
  check(page.text("#selected"), "10,000 of 40,000 writes");
  check(countsOf(page), "10,000|seldom");
  check(page.text("#hits .name"), /^(seldom\|)+seldom$/);
  check(chart.marksOf("--thread-0"), 0);
  check(chart.marksOf("--thread-1") > 0, true);
  await page.enter("#search", "bank.c:10");
  check(countsOf(page), "1|rare");
  await page.enter("#search", "no such thing");
  check(page.text("#selected"), "0 of 40,000 writes");
  check(page.all("main .empty").length, 3);
});

await test("a search shows its first match, and a row selects what it says", async () => {
  const page = await openPage("watches", {height: 1100});
  await page.enter("#search", "deepest");
  check(page.shows(page.one("#flame .match", "deepest")), true);
  check(page.shows(page.one("#detail .match", "deepest")), true);
  check(countsOf(page), "3|add");
  await page.click(writers, "add");
  check(countOf(page), 3);
});

await test("a deep stack can be read to its end", async () => {
  const page = await openPage("watches");
  await page.focus("#detail");
  await page.scroll("#detail", 1);
  await page.until(() => page.all("#detail .frame").length === 201);
  check(page.shows(page.one("#detail .frame:last-child")), true);
});

await test("a search keeps the chosen hit", async () => {
  const page = await openPage("flood");
  await page.click("#hits .scroll .row:nth-child(8)");
  for (const [words, title] of [["seldom", "Hit 8"], ["rare", "Hit 20,001"], ["", "Hit 8"]]) {
    await page.enter("#search", words);
    check(page.text("#detail-title"), title);
  }
});

await test("every panel follows a watch, or one of its writers", async () => {
  const page = await openPage("watches");
  const followsState = (chart, count) => {
    check(countOf(page), count);
    check(chart.text, /^Closed\|Open\|Frozen\|state\|hits/);
    check(page.text("#hits .scroll b"), /^(state\|)+state$/);
    check(page.text(frames), "all|main|set_state");
  };
  check((await chartAfter(page, () => page.press("Escape"))).text, /\|balance\|.*\|state\|/);
  followsState(await chartAfter(page, () => page.enter("#watch", 1)), 6);
  check(countsOf(page), "6|set_state");
  await page.press("Escape");
  followsState(await chartAfter(page, () => page.click(writers, "set_state")), 6);
  await page.enter("#watch", 0);
  check(page.text("#hits .scroll b"), /^(balance\|)+balance$/);
});

await test("threads can be told apart and chosen, also those with no colour of their own", async () => {
  const page = await openPage("watches");
  check(page.text("#legend > *"), /^bank\[42\]\|worker\[42\/50\]\|.*\|4 more$/);
  await page.click("#legend .chip", "42/51");
  check(page.text("#selected, #detail-note"), /^1 of .*by worker\[42\/51\]/);
  await page.press("Escape");
  await page.enter("#writers-by", "thread");
  await page.click(writers, "42/59");
  check(page.text("#selected, #detail-note"), /^1 of .*by worker\[42\/59\]/);
  await page.enter("#writers-by", "caller");
  check(countsOf(page), "1|work");
});

for (const width of [1280, 700]) {
  await test(`the chosen hit and its stack stay in a window of ${width} by 800`, async () => {
    const page = await openPage("flood", {width});
    await page.focus("#hits");
    for (const key of [...Array(16).fill("ArrowDown"), "PageDown", "End", "Home"]) {
      if (key === "PageDown") page.window.scrollTo(0, 0);
      await page.press(key);
      check(page.shows(page.one(chosenHit)), true);
      check(page.shows(page.one("#detail .stack")), true);
      check(page.text("#detail-title"), `Hit ${page.text(`${chosenHit} > :first-child`)}`);
    }
  });
}

for (const width of [1280, 700, 380]) {
  await test(`long names, source lines, places and net changes are whole at a width of ${width}`, async () => {
    const page = await openPage("watches", {width});
    await page.enter("#search", "Reconciliation");
    check(page.text(`${writers} .name`), /::apply_credit\|.*::apply_debit$/);
    for (const part of [`${writers} > *`, "#hits .scroll .name", "#detail .function", "#detail .source"])
      check(`${part} ${page.all(part).length > 0 && page.all(part).every(each => isWhole(page, each))}`, `${part} true`);
    check(page.all(`${frames} .scope + span`).filter(each => isWhole(page, each)).length, 2);
    await page.focus("#flame");
    check(page.text("#flame-caption"), /::apply_credit 1 write/);
    check(isWhole(page, page.one("#flame-caption")), true);
  });
}

await test("the keys move in the flame graph, and the focus stays in view", async () => {
  const page = await openPage("flood", {height: 500});
  page.window.scrollTo(0, 1e6);
  await page.focus("#flame");
  check(page.shows(page.one("#flame .cursor", "all")), true);
  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await page.press(key);
  check(page.text("#filters"), "× under seldom");
  await page.focus("#hits");
  await page.press("Escape");
  check(page.document.activeElement.id, "hits");
  check(page.shows(page.one("#hits-panel .heading")) && page.shows(page.one("#hits .scroll")), true);
  await page.focus("#writers");
  for (const key of ["ArrowDown", "Enter"]) await page.press(key);
  check(page.text("#selected"), "10,000 of 40,000 writes");
  check(page.shows(page.one("#writers .cursor", "seldom")), true);
});

await test("the frames of a runtime are folded, unless all are asked for or one is searched for", async () => {
  const page = await openPage("watches");
  await page.click(writers, "std::construct_at");
  check(page.text("#detail .function"), "std::construct_at|std::vector<...>::push_back|enlist");
  check(page.text(frames), "all|enlist|std::vector<...>::push_back|std::construct_at");
  await page.enter("#search", "std::inner");
  check(page.text("#detail .match .function"), "std::inner");
  await page.enter("#search", "");
  await page.click("#every-frame");
  check(page.text("#detail .function"), /^std::construct_at\|std::inner\|std::vector<std::pair.*\|enlist$/);
  check(page.all(frames).length, 5);
});

await test("the address holds the view", async () => {
  let page = await openPage("flood");
  await page.enter("#search", "work & #");
  await page.enter("#search", "work");
  await page.click(frames, "seldom");
  await page.enter("#span-from", 50);
  await page.click("#legend .chip", "43");
  await page.click(writers, "seldom");
  await page.click("#hits .scroll .row:nth-child(3)");
  const seen = () => `${page.text("#selected, #filters .chip, #detail-title")}|${page.one("#search").value}`;
  const before = seen();
  check(page.all("#filters .chip").length, 4);
  await page.until(() => page.window.location.hash.includes("hit="));
  page = await openPage("flood", {address: page.window.location.hash});
  check(seen(), before);
  page = await openPage("flood", {address: "#frame=999&watch=7&thread=-1&from=9&to=2&site=1e9&by=x&hit=%"});
  check(seen(), "40,000 writes|Hit 1|");
});

await test("lost hits are told and marked, and text stays text", async () => {
  const page = await openPage("flood");
  check(page.text("#notices"), /5 hits could not be kept.*Not exact: <\/script><b id=injected>/);
  check((await chartAfter(page, () => page.press("Escape"))).marksOf("--bad"), 1);
  check(page.all("#injected").length, 0);
});

await test("a crash names the program's frame, keeps its mark, and its hits keep their numbers", async () => {
  const page = await openPage("crash");
  check(page.text("#notices summary"), /^Crash in audit bank.c:21: SIGABRT/);
  check(page.text("#detail-title"), "Hit 8,001");
  check(page.text(`${writers} > :is(:first-child, :nth-child(4))`), "8,000|deposit (49 kept)|1|wipe (1 kept)");
  check((await chartAfter(page, () => page.enter("#span-from", 100))).text, /crash, 3 ms later/);
  check(page.text(`${writers} > :first-child`), "24|1");
  check((await chartAfter(page, () => page.enter("#span-to", 150))).marksOf("--bad"), 0);
  await page.click("#notices summary");
  await page.until(() => page.all("#notices .stack").length > 0);
  check(page.text("#notices .function"), "__pthread_kill_implementation|abort|audit|main");
  check(page.all("#injected").length, 0);
});

await test("a summary alone has writers that can be chosen", async () => {
  const page = await openPage("summary");
  check(page.text("#notices"), /Only the summary was kept/);
  check(page.text(`${writers} .net`), "+20|0|-120");
  check(page.one("#hits").offsetHeight + page.one("#chart").offsetHeight, 0);
  check(page.shows(page.one(frames, "memset")), true);
  await page.click(writers, "apply");
  check(page.text("#selected"), "2 of 4 writes");
});

await test("a run with no hits says so", async () => {
  const page = await openPage("no-hits");
  check(page.text("main .empty"), "There were no writes.|There were no writes.");
  for (const selector of ["#flame", "#writers"]) {
    await page.focus(selector);
    for (const key of ["ArrowDown", "Enter", "Escape"]) await page.press(key);
  }
  check(page.text("#selected"), "0 writes");
});

await test("a finding has its names as they are, and the threads and code that use each member", async () => {
  const page = await openPage("hunt", {width: 700});
  check(page.text(".sides h3"), /^crowded\[2\] written by worker\[42\/50\]/);
  for (const element of page.all("main *:not(h2)"))
    check(page.window.getComputedStyle(element, "::first-letter").textTransform, "none");
  check(page.text(".member > :last-child > *"),
    "written by worker[42/50] in count bank.c:5|written by worker[42/51] in count bank.c:5|read by monitor[42/52] in poll bank.c:8");
  check(page.all(".member > *").every(each => isWhole(page, each)), true);
});

await test("a hunt with no findings says so", async () => {
  const page = await openPage("no-findings");
  check(page.text("main"), /no findings in 52 samples/i);
  check(page.text("#notices"), /proves nothing/);
});

await test("a chain from why leads with the write to blame", async () => {
  const page = await openPage("why");
  check(page.text("#title"), "SIGSEGV: the pointer next was 0x41414141");
  check(page.text("main h2"), "stray write|Where it showed|How it came there, newest first|That word's whole history");
  check(page.text("section:first-child .heading code"), "wipe bank.c:19");
  check(page.shows(page.one("section:first-child .stack")), true);
  check(page.text(".cause summary b"), "copy|stray write");
  await page.click(".cause summary");
  await page.until(() => page.all(".cause .stack").length > 0);
  check(page.text(".cause .function"), "relink|main");
  await page.click("#every-frame");
  check(page.text(".cause[open] .function"), "relink|main");
  check(page.text("section:last-child p"), "trapline watch 'node->next' -- ./bank");
});
