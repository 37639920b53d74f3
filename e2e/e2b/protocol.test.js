// The status codes and fields that E2B's Python client insists on, and the refusals.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Sandbox } from 'e2b'
import { createSandbox, eventually } from '../support.js'
import { api, inside } from './http.js'

const connection = ['sandboxID', 'templateID', 'clientID', 'envdVersion']
const listed = [...connection, 'startedAt', 'endAt', 'cpuCount', 'memoryMB', 'diskSizeMB', 'state']
const metric = ['timestamp', 'timestampUnix', 'cpuCount', 'cpuUsedPct', 'memUsed', 'memTotal', 'memCache', 'diskUsed', 'diskTotal']

function assertFields(object, fields) {
  assert.deepEqual(fields.filter((field) => object[field] === undefined || object[field] === null), [])
}

async function expectStatus(status, ...request) {
  const response = await api(...request)
  assert.equal(response.status, status, `${request[0]} ${request[1]}: ${JSON.stringify(response.body)}`)
  return response.body
}

const shared = await Sandbox.create()
after(() => shared.kill())

for (const prefix of ['', '/v2']) {
  test(`a sandbox's life through ${prefix}/sandboxes`, async () => {
    const created = await expectStatus(201, 'POST', `${prefix}/sandboxes`, { templateID: 'base', timeout: 300, metadata: { prefix } })
    assertFields(created, [...connection, 'envdAccessToken'])
    const path = `/sandboxes/${created.sandboxID}`
    assertFields(await expectStatus(200, 'GET', path), listed)
    assertFields((await expectStatus(200, 'GET', `${prefix}/sandboxes`)).find((item) => item.sandboxID === created.sandboxID), listed)
    assert.deepEqual(await expectStatus(200, 'POST', `${prefix}${path}/connect`, { timeout: 300 }), created)
    await expectStatus(204, 'POST', `${path}/timeout`, { timeout: 300 })
    await expectStatus(204, 'POST', `${path}/pause`)
    await expectStatus(409, 'POST', `${path}/pause`)
    assert.deepEqual(await expectStatus(201, 'POST', `${prefix}${path}/connect`, { timeout: 300 }), created)

    const [fork] = await expectStatus(201, 'POST', `${path}/fork`, { timeout: 300 })
    assertFields(fork.sandbox, connection)
    assert.notEqual(fork.sandbox.envdAccessToken, created.envdAccessToken)
    await expectStatus(204, 'DELETE', `/sandboxes/${fork.sandbox.sandboxID}`)

    const { logs, logEntries } = await expectStatus(200, 'GET', `${path}/logs`)
    assert.ok(logs.some(({ line }) => JSON.parse(line).message.includes('resumed')))
    assertFields(logEntries[0], ['timestamp', 'level', 'message', 'fields'])
    assert.deepEqual((await expectStatus(200, 'GET', `${path}/logs?start=${Date.parse(logs.at(-1).timestamp) + 1}`)).logs, [])

    await expectStatus(204, 'DELETE', path)
    assert.equal((await expectStatus(404, 'DELETE', path)).code, 404)
  })
}

test('metrics have every field, and keep to the range asked for', async () => {
  const path = `/sandboxes/${shared.sandboxId}/metrics`
  const first = await eventually('a reading', async () => (await expectStatus(200, 'GET', path))[0])
  assertFields(first, metric)
  assert.ok(first.memUsed > 0 && first.memUsed < first.memTotal)
  assert.deepEqual((await expectStatus(200, 'GET', `${path}?start=${first.timestampUnix}&end=${first.timestampUnix}`))[0], first)
  assert.deepEqual(await expectStatus(200, 'GET', `${path}?start=1&end=2`), [])
})

test('what brig cannot honour, or read, is refused by name and makes nothing', async () => {
  const metadata = { refused: 'yes' }
  for (const [body, status, named] of [
    [{ templateID: 'mcp-gateway', mcp: { github: {} } }, 400, /mcp/],
    [{ iam: { tokens: { cloud: { audience: 'a', tokenType: 'jwt' } } } }, 400, /iam/],
    [{ anOptionOfTomorrow: true }, 400, /anOptionOfTomorrow/],
    [{ secure: false }, 400, /secure/],
    [{ autoResume: { enabled: true } }, 400, /autoResume/],
    [{ timeout: -1 }, 400, /timeout/],
    [{ timeout: 1e17 }, 400, /timeout/],
    [{ timeout: 'soon' }, 400, /timeout/],
    [{ envVars: { 'A=B': 'c' } }, 400, /A=B/],
    [{ templateID: 'no-such-template' }, 404, /no-such-template/],
    [{ volumeMounts: [{ name: 'no-such-volume', path: '/mnt/v' }] }, 404, /no-such-volume/],
  ]) {
    const error = await expectStatus(status, 'POST', '/sandboxes', { templateID: 'base', metadata, ...body })
    assert.equal(error.code, status)
    assert.match(error.message, named)
  }
  await expectStatus(400, 'POST', '/sandboxes', '{"templateID":')
  for (const query of ['limit=0', 'limit=101', 'state=asleep', 'order=up', 'startedAfter=noon', 'nextToken=x', 'metadata=a']) {
    await expectStatus(400, 'GET', `/v2/sandboxes?${query}`)
  }
  assert.deepEqual(await Sandbox.list({ query: { metadata } }).nextItems(), [])
})

test('a token opens the inside of its own sandbox, and nothing else', async (t) => {
  const other = await createSandbox(t)
  const token = (await expectStatus(200, 'GET', `/sandboxes/${other.sandboxId}`)).envdAccessToken
  const send = await inside(shared.sandboxId)
  assert.equal((await send('/files?path=/etc/passwd')).status, 200)
  for (const wrong of [token, '']) {
    assert.equal((await send('/files?path=/etc/passwd', { headers: { 'X-Access-Token': wrong } })).status, 401)
    assert.equal((await send('/process.Process/List', { method: 'POST', headers: { 'X-Access-Token': wrong } })).status, 401)
    assert.equal((await expectStatus(401, 'GET', `/sandboxes/${other.sandboxId}`, undefined, { 'X-API-Key': wrong })).code, 401)
  }
})
