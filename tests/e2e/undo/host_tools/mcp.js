const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const client = new Client({ name: "test", version: "1" });
const attempt = (name, args) => client.callTool({ name, arguments: args }, undefined, { timeout: 300_000 });

async function call(name, args) {
  const result = await attempt(name, args);
  assert.ok(!result.isError, JSON.stringify(result));
  return result.structuredContent;
}

async function refused(name, args, why) {
  const result = await attempt(name, args).catch((error) => ({ isError: true, content: error.message }));
  assert.ok(result.isError, JSON.stringify(result));
  assert.match(JSON.stringify(result.content), why);
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const clawk = (...args) => execFileSync(process.argv[1], args, { encoding: "utf8" });
const states = async () => (await call("list", {})).sandboxes.map((it) => `${it.sandbox} ${it.state}`);

async function eventually(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 1800, `gave up waiting for ${holds}`);
    await sleep(100);
  }
}

function zombiesOf(pid) {
  const stat = (name) => {
    try {
      return fs.readFileSync(`/proc/${name}/stat`, "utf8");
    } catch {
      return "";
    }
  };
  return fs.readdirSync("/proc").filter((name) => stat(name).includes(`) Z ${pid} `));
}

// Its hook waits for the file `go`, as a first start waits for an image.
async function slowStart() {
  const steps = [];
  const onprogress = (step) => steps.push(step);
  const creating = client.callTool({ name: "create", arguments: { name: "slow" } }, undefined, { onprogress });
  await eventually(async () => (await states()).join() === "mcp-slow starting");
  assert.equal((await creating).structuredContent.state, "starting");
  assert.ok(steps.length > 1 && steps.every((step, at) => at === 0 || step.progress > steps[at - 1].progress));

  const cancel = new AbortController();
  const unwanted = client.callTool({ name: "create", arguments: { name: "unwanted" } }, undefined, cancel);
  await eventually(async () => (await states()).length === 2);
  cancel.abort();
  await assert.rejects(unwanted);
  await eventually(async () => (await states()).length === 1);
  const waiting = call("run", { sandbox: "slow", command: "ls go" });
  fs.writeFileSync("go", "");
  assert.equal((await waiting).stdout, "go\n");
  assert.deepEqual(await states(), ["mcp-slow running"]);
}

async function interruptions(transport) {
  const sandbox = "mcp-slow";
  const cancel = new AbortController();
  const command = "echo $$ >pid.new; mv pid.new pid; exec sleep 999";
  const running = client.callTool({ name: "run", arguments: { sandbox, command } }, undefined, cancel);
  await eventually(() => fs.existsSync("pid"));
  cancel.abort();
  await assert.rejects(running);
  await eventually(async () => (await call("run", { sandbox, command: "kill -0 $(cat pid)" })).exit_code !== 0);

  const saved = refused("run", { sandbox, command: "rm pid; sleep 999" }, /saved to disk/);
  await eventually(() => !fs.existsSync("pid"));
  clawk("snapshot", sandbox);
  await saved;
  assert.deepEqual(await states(), ["mcp-slow stopped"]);

  await call("destroy", { sandbox });
  await eventually(() => !clawk("list").includes("mcp-") && zombiesOf(transport.pid).length === 0);
}

async function everyTool() {
  const tools = (await client.listTools()).tools.map((tool) => tool.name).sort();
  assert.equal(tools.join(" "), "checkpoint create destroy diff fork list read_file rollback run write_file");

  const { sandbox } = await call("create", {});
  const run = (command, more) => call("run", { sandbox, command, ...more });
  const { exit_code, stdout, stderr } = await run("cat b -; echo e >&2; exit 3", { stdin: "in" });
  assert.deepEqual([exit_code, stdout, stderr], [3, "b\nin", "e\n"]);
  const late = await run("echo early; sleep 99", { timeout_seconds: 2 });
  assert.deepEqual([late.timed_out, late.stdout], [true, "early\n"]);
  const flood = await run("seq 200000");
  assert.ok(flood.truncated && flood.stdout.length < 66_000 && flood.stdout.endsWith("200000\n"));

  assert.match((await run("curl -s http://blocked.test/")).notices.join(), /blocked blocked\.test/);
  await call("write_file", { sandbox, path: "~/note", content: "home" });
  assert.ok((await run("cat ~/note")).stdout === "home" && !fs.existsSync("~"));

  await call("checkpoint", { sandbox, tag: "clean" });
  const content = "€".repeat(30_000);
  await call("write_file", { sandbox, path: "new/file", content });
  const first = await call("read_file", { sandbox, path: "new/file" });
  const rest = await call("read_file", { sandbox, path: "new/file", offset: first.next_offset });
  assert.ok(first.content + rest.content === content && rest.next_offset === null);
  assert.match((await call("diff", { sandbox })).patch, /^\+\+\+ b\/new\/file$/m);
  assert.equal((await call("fork", { sandbox, name: "twin" })).sandbox, "mcp-twin");
  await call("rollback", { sandbox, tag: "clean" });
  assert.ok(!fs.existsSync("new"));
  assert.equal((await call("run", { sandbox: "twin", command: "ls new" })).stdout, "file\n");
  await call("destroy", { sandbox: "twin" });

  const outside = fs.realpathSync("..") + "/outside";
  fs.mkdirSync(outside);
  fs.writeFileSync(`${outside}/key`, "secret");
  await call("write_file", { sandbox, path: "clawk.mod", content: `sandbox ( shares ( ${outside} ) )` });
  await call("create", { name: "second" });
  // An earlier sandbox of that name has this tag.
  await refused("rollback", { sandbox: "second", tag: "not-yours" }, /no checkpoint/);
  await refused("read_file", { sandbox: "second", path: `${outside}/key` }, /No such file/);
  await refused("create", { allow: ["a.test"] }, /unknown field/);
  await refused("destroy", { sandbox: "repo" }, /no sandbox named/);
  await call("destroy", { sandbox: "second" });

  await eventually(() => JSON.parse(clawk("system", "df", "--json")).standby?.ready);
  await call("create", { name: "third" });
  assert.ok(JSON.parse(clawk("status", "mcp-third", "--json")).from_standby);
  assert.equal((await call("run", { sandbox: "third", command: `hostname; ls ${outside}` })).stdout, "mcp-third\n");
}

async function main() {
  const transport = new StdioClientTransport({ command: process.argv[1], args: ["mcp", "--yes"], env: process.env });
  await client.connect(transport);
  if (process.argv[2] === "tools") {
    return everyTool();
  }
  await slowStart();
  await interruptions(transport);
}

main().finally(() => client.close());
