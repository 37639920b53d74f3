// The E2B side of `make bench`. For each line of input it times a create and
// its first command, and prints the milliseconds, or else what went wrong.
import { createInterface } from 'node:readline'
import { Sandbox } from 'e2b'

/** @returns {Promise<number>} */
async function sample() {
  const began = performance.now()
  const sandbox = await Sandbox.create()
  try {
    // The SDK runs every command with `bash -l -c`.
    await sandbox.commands.run('true')
    return performance.now() - began
  } finally {
    await sandbox.kill()
  }
}

const requests = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
while (!(await requests.next()).done) {
  console.log(await sample().then(String, (error) => JSON.stringify(String(error))))
}
