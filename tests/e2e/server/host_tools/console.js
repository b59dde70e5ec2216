// Drives the console. It runs in the repository, and with CLAWK_SCREENSHOTS set to a folder, it
// leaves pictures there.

const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const { promisify } = require("node:util");
const { chromium } = require("playwright-core");

const [program, executablePath, url] = process.argv.slice(1);
const MARKUP = "<img src=x onerror=alert(1)>";

const clawk = async (...args) => (await promisify(execFile)(program, args)).stdout.trim();
const sh = (name, script) => clawk("run", "--name", name, "--", "sh", "-c", script);

let page;
const see = (text, within = page) => within.getByText(text).filter({ visible: true }).first().waitFor();
const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const open = (name, within = page) => within.getByRole("link", { name, exact: true }).first().click();
const dialog = () => page.getByRole("dialog");

/** Each view must fit a phone. */
async function look(name) {
  const folder = process.env.CLAWK_SCREENSHOTS;
  for (const [variant, colorScheme, width] of [
    ["phone", "light", 390],
    ["dark", "dark", 1280],
    ["light", "light", 1280],
  ]) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
    if (folder) await page.screenshot({ path: `${folder}/${name}-${variant}.png` });
  }
}

async function overviewAndTerminal() {
  await page.goto(url);
  await see("Sign in to the console");
  await page.goto(await clawk("ui", "--print"));
  await see("No sandboxes yet");
  await press("New sandbox");
  await dialog().getByLabel("Name").fill("shop");
  await dialog().getByLabel("Folder").fill(process.cwd());
  await page.keyboard.press("Enter");
  await see("No sessions");
  await press("New shell");
  await see("agent@shop");
  await page.keyboard.type(`echo $((6 * 7))'${MARKUP}'; python3 -m http.server 8123\n`);
  await see(`42${MARKUP}`);
  await press("Forward port 8123");
  const [guests] = await Promise.all([page.context().waitForEvent("page"), open("Port 8123 ↗")]);
  await see("Directory listing", guests);
  const reach = (url) =>
    fetch(`${url}/v1/openapi.json`).then(
      () => "read",
      () => "refused",
    );
  assert.deepEqual(
    [await guests.evaluate(reach, url), await guests.evaluate(() => [window.opener, sessionStorage.length])],
    ["refused", [null, 0]],
  );
  await guests.close();
  await look("terminal");
  await press("End session");
  await press("End session", dialog());
  await see("It has ended");

  for (const name of ["try-1", "try-2"]) await clawk("fork", "shop", name);
  await clawk(
    "run",
    "--name",
    "try-2",
    "-d",
    "--session",
    "fix-discount",
    "--",
    "sh",
    "-c",
    "printf '\\033]9;Approve?\\a'; sleep 600",
  );
  await open("Overview");
  await see("waits for you");
  assert.equal(await page.locator(".card").first().getAttribute("aria-label"), "try-2");
  await page.locator(".chart polyline").nth(8).waitFor({ state: "attached" });
  await look("overview");
}

async function reviewAndAccept() {
  await sh(
    "try-1",
    `sed -i 's/return price - discount/if discount < 0:\\n            raise ValueError("a discount cannot be negative")\\n        return max(price - discount, 0)/' src/cart.py
    mkdir tests; printf 'from src.cart import Cart\\n\\n\\ndef test_total():\\n    assert Cart([]).total(5) == 0\\n' >tests/test_cart.py
    printf 'test:\\n\\tpytest\\n' >Makefile`,
  );
  await sh(
    "try-2",
    `sed -i 's/price - discount/abs(price - discount)/' src/cart.py; echo '${MARKUP}' >'[a]${MARKUP}.html'`,
  );
  await clawk("checkpoint", "try-1");
  await open("Review", page.getByLabel("try-1"));
  await see("3 files changed since");
  await see("Read this before you build");
  await page.keyboard.press("j");
  await page.locator(".new.added .code-keyword", { hasText: "raise" }).waitFor();
  await see("2 files changed");
  await look("review");
  await open("Compare");
  await page.getByRole("treeitem", { name: `[a]${MARKUP}.html` }).click();
  await see(MARKUP, page.locator(".lines"));
  await page.getByRole("treeitem", { name: "modified cart.py" }).click();
  await see("abs(price", page.locator(".text.old.deleted"));

  await press("Accept");
  await see("0 commits and 3 changed files", dialog());
  await look("accept");
  await page.keyboard.press("Escape");
  await press("Accept");
  await see("0 commits and 3 changed files", dialog());
  await sh("try-1", "echo '# unseen' >>Makefile");
  await press("Accept", dialog());
  await see("has changed since it was shown");
  assert(!fs.existsSync("Makefile"));
  await press("Accept");
  await press("Accept", dialog());
  await see("Accepted.");
  assert.match(fs.readFileSync("src/cart.py", "utf8"), /ValueError/);

  await press("Destroy");
  await see("deleted for good", dialog());
  await press("Destroy", dialog());
  await see("2 of 2 running");
}

async function manyFiles() {
  await sh("shop", "mkdir many; cd many; seq 10000 14999 | split -l 1 -a 4 -d");
  await open("Review", page.getByLabel("shop", { exact: true }));
  await see("5,000 files changed");
  await page.getByRole("tree").press("End");
  await see("14999", page.locator(".lines"));
  assert((await page.getByRole("treeitem").count()) < 100);
  await page.getByLabel("Filter files").fill("x1234");
  await see("11234", page.locator(".lines"));
}

async function network() {
  await open("Network");
  await assert.rejects(sh("shop", "curl -s http://other.test/"));
  await press("Allow", page.getByLabel("Refused"));
  await see("other.test:80", page.getByLabel("Your rules"));
  await page.getByLabel("hold what no rule mentions").check();
  await see("Nothing waits");
  const held = sh("shop", "curl -s http://good.test/");
  await see("good.test:80", page.locator(".held"));
  await look("network");
  await press("Allow once");
  assert.equal(await held, "hello");
  await see("good.test:80", page.getByLabel("Reached"));
}

async function timeline() {
  await page.locator("#side").getByText("try-2", { exact: true }).click();
  await open("Timeline");
  await see("waits for you", page.locator(".timeline"));
  await look("timeline");
  const first = page.getByLabel("Checkpoint 1", { exact: true });
  await press("Fork here", first);
  await press("Fork", dialog());
  await page.getByRole("heading", { name: "try-2-1" }).waitFor();
  assert.equal(await sh("try-2-1", "ls; git status --short"), "src");
  await page.locator("#side").getByText("try-2", { exact: true }).click();
  await page.getByRole("heading", { name: "try-2", exact: true }).waitFor();
  await press("Roll back", first);
  await see("ends its agents", dialog());
  await press("Roll back", dialog());
  await see("Rolled back to checkpoint 1");
  assert.equal(await sh("try-2", "ls; git status --short"), "src");
}

async function onARemote() {
  await clawk("--on", "far", "create", "away");
  await page.goto(`${url}/#/`);
  await see("On far");
  await look("remote");
  await open("away");
  await press("New shell");
  await see("agent@away");
  await page.keyboard.type("echo $((7 * 7)) | tee from-afar\n");
  await see("49");
  await open("Review");
  await see("from-afar");
  await press("Accept");
  await press("Accept", dialog());
  const toast = await page.getByText("clawk rollback").innerText();
  assert.equal(fs.readFileSync("from-afar", "utf8"), "49\n");
  await clawk(...toast.match(/rollback \S+ --to \d+/)[0].split(" "), "--yes");
  assert.ok(!fs.existsSync("from-afar"));
}

(async () => {
  const args = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"];
  const browser = await chromium.launch({ executablePath, args });
  const context = await browser.newContext();
  context.setDefaultTimeout(120_000);
  page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  try {
    for (const flow of [overviewAndTerminal, reviewAndAccept, manyFiles, network, timeline, onARemote]) {
      const start = Date.now();
      await flow();
      assert.equal(await page.locator("img[src=x]").count(), 0);
      console.log(`${flow.name}: ${Date.now() - start} ms`);
    }
    assert.deepEqual(faults, []);
    await clawk("ui", "--stop");
    await see("this page is out of date");
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
})();
