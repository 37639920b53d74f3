import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Secret, Volume } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'
import { drain, isolateTests, lab, native, nodeOf, nodes, whole } from './lab.js'

isolateTests()

/** Creates sandboxes until each node has one, and returns those. */
async function oneOnEach(t, options) {
  const found = new Map()
  await eventually('a sandbox on each node', async () => {
    const sandbox = await createSandbox(t, options)
    const node = await nodeOf(sandbox)
    if (found.has(node)) await sandbox.kill()
    else found.set(node, sandbox)
    return found.size === nodes.length
  })
  return nodes.map((node) => found.get(node))
}

test('one volume is shared by all nodes, and outlasts the drain of each', async (t) => {
  const volume = await Volume.create('everywhere')
  const sandboxes = await oneOnEach(t, { volumeMounts: { '/mnt/data': volume } })
  let expected = ''
  const appendFromEach = async (round) => {
    for (const [i, sandbox] of sandboxes.entries()) {
      await output(sandbox, `echo ${round}-${i} >>/mnt/data/log`)
      expected += `${round}-${i}\n`
    }
    assert.equal(await volume.readFile('/log'), expected)
  }
  await output(sandboxes[0], 'ln -s /etc/passwd /mnt/data/link')
  await appendFromEach('first')
  for (const node of nodes) {
    await drain(node)
    await lab('stop', node)
    await appendFromEach(node)
    await lab('start', node)
    await whole()
  }
  assert.equal(await output(sandboxes[1], 'readlink /mnt/data/link'), '/etc/passwd')
})

test('a secret and its next value reach its host from every node, and a port is served from each', async (t) => {
  await Secret.create('everywhere', 'first')
  const rules = { 'witness.test': [{ transform: { headers: { 'X-Key': Secret.fill('everywhere') } } }] }
  const sandboxes = await oneOnEach(t, { network: { rules } })
  for (const value of ['first', 'second']) {
    await Secret.update('everywhere', value)
    for (const sandbox of sandboxes) await output(sandbox, 'curl --silent --fail https://witness.test')
    assert.deepEqual((await lab('seen', `key ${value}`)).map((request) => request.from), nodes)
  }
  for (const sandbox of sandboxes) {
    const { items } = await native('GET', `/sandboxes/${sandbox.sandboxId}/network/log`)
    assert.ok(items.some((decision) => decision.host === 'witness.test'))

    await output(sandbox, 'hostname >name; setsid python3 -m http.server 8000 >/dev/null 2>&1 </dev/null &')
    const headers = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '8000' }
    const name = await output(sandbox, 'cat name')
    await eventually('the port', async () => (await (await fetch(`${process.env.E2B_SANDBOX_URL}/name`, { headers })).text()).trim() === name)
  }
})
