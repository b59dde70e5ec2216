// Checks with E2B's JavaScript SDK.

const assert = require("node:assert/strict");
const { Sandbox, NotFoundError } = require("e2b");

const SERVER = `require("http").createServer((_, reply) => reply.end("served")).listen(3000, () => console.log())`;

async function main() {
  const sandbox = await Sandbox.create({
    envs: { A: "1" },
    metadata: { "a b": "c&d" },
    timeoutMs: 1_800_000,
  });
  const { commands, files, pty, sandboxId } = sandbox;
  assert.equal((await commands.run("echo $A $(whoami)")).stdout, "1 user\n");
  await assert.rejects(commands.run("exit 3"), { exitCode: 3 });
  const cat = await commands.run("cat", { background: true, stdin: true });
  await commands.sendStdin(cat.pid, "é");
  await commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "é");

  let shown = "";
  const terminal = await pty.create({ rows: 30, cols: 100, onData: (it) => (shown += Buffer.from(it)) });
  await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(shown, /30 100/);

  await files.makeDir("w");
  const change = Promise.withResolvers();
  const watch = await files.watchDir("w", change.resolve);
  await files.write([
    { path: "w/server.js", data: SERVER },
    { path: "w/empty", data: "" },
  ]);
  assert.equal((await change.promise).name, "server.js");
  await watch.stop();
  assert.equal(
    (await files.list("w")).map((it) => `${it.name} ${it.type}`).join(),
    "empty file,server.js file",
  );
  assert.equal(await files.read("w/empty"), "");
  await assert.rejects(files.read("missing"), NotFoundError);
  assert.equal(await (await fetch(await sandbox.downloadUrl("w/server.js"))).text(), SERVER);

  const ready = Promise.withResolvers();
  const server = await commands.run("node w/server.js", {
    background: true,
    timeoutMs: 0,
    onStdout: ready.resolve,
  });
  await ready.promise;
  await server.disconnect();
  assert.equal(await sandbox.pause(), true);
  assert.equal(await sandbox.isRunning(), false);
  const listed = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
  assert.equal(listed.map((it) => `${it.sandboxId} ${it.state}`).join(), `${sandboxId} paused`);
  await Sandbox.connect(sandboxId);
  assert.equal(await (await fetch(`https://${sandbox.getHost(3000)}`)).text(), "served");

  await sandbox.kill();
  await assert.rejects(Sandbox.getInfo(sandboxId), NotFoundError);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
