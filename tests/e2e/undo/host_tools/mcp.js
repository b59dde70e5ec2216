const assert = require("node:assert/strict");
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

async function main() {
  const server = { command: process.argv[1], args: ["mcp", "--yes"], env: process.env };
  await client.connect(new StdioClientTransport(server));
  const tools = (await client.listTools()).tools.map((tool) => tool.name).sort();
  assert.equal(tools.join(" "), "checkpoint create destroy diff fork read_file rollback run write_file");

  const { sandbox } = await call("create", {});
  const run = (command, more) => call("run", { sandbox, command, ...more });
  const { exit_code, stdout, stderr } = await run("cat b -; echo e >&2; exit 3", { stdin: "in" });
  assert.deepEqual([exit_code, stdout, stderr], [3, "b\nin", "e\n"]);
  const late = await run("echo early; sleep 99", { timeout_seconds: 2 });
  assert.deepEqual([late.timed_out, late.stdout], [true, "early\n"]);
  const flood = await run("seq 200000");
  assert.ok(flood.truncated && flood.stdout.length < 66_000 && flood.stdout.endsWith("200000\n"));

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
  await refused("read_file", { sandbox: "second", path: `${outside}/key` }, /No such file/);
  await refused("create", { allow: ["a.test"] }, /unknown field/);
  await refused("destroy", { sandbox: "repo" }, /no sandbox named/);
  await call("destroy", { sandbox: "second" });
}

main().finally(() => client.close());
