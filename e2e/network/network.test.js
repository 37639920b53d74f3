// E2B's network options and secrets, through its own SDK. The Go test that runs
// this file serves site.test and other.test, and checks nothing else.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ALL_TRAFFIC, Sandbox, Secret, SecretNotFoundError } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'

const reaches = async (sandbox, url) => (await output(sandbox, `curl -sf -m 60 ${url} || true`)) === 'ok'

test('allowOut beats denyOut, and updateNetwork replaces both', async (t) => {
  const network = { allowOut: ['site.test'], denyOut: [ALL_TRAFFIC] }
  const sandbox = await createSandbox(t, { network })
  assert.deepEqual([await reaches(sandbox, 'https://site.test'), await reaches(sandbox, 'https://other.test')], [true, false])
  const info = await sandbox.getInfo()
  assert.deepEqual([info.network.allowOut, info.network.denyOut], [network.allowOut, network.denyOut])

  await sandbox.updateNetwork({ denyOut: ['10.99.0.10'] })
  assert.deepEqual([await reaches(sandbox, 'http://site.test'), await reaches(sandbox, 'http://other.test')], [false, true])
  await sandbox.updateNetwork({})
  assert.ok(await reaches(sandbox, 'http://site.test'))
})

test('with no internet access, a plain curl fails', async (t) => {
  const sandbox = await createSandbox(t, { allowInternetAccess: false })
  await assert.rejects(sandbox.commands.run('curl -sI https://site.test'), { exitCode: 6 })
  await assert.rejects(sandbox.commands.run('curl -skI https://10.99.0.10'))
  assert.equal((await sandbox.getInfo()).allowInternetAccess, false)
})

test('options that mean nothing are refused', async () => {
  for (const [network, message] of [
    [{ allowOut: ['site.test'] }, /denyOut/],
    [{ denyOut: ['site.test'] }, /CIDR/],
    [{ httpsPorts: [49983] }, /49983/],
    [{ rules: { 'site.test': [{ transform: { headers: { A: Secret.fill('absent') } } }] } }, /absent/],
  ]) {
    await assert.rejects(Sandbox.create({ network }), { message })
  }
})

test('a secret reaches its host, is rotated live, and never comes back', async (t) => {
  const created = await Secret.create('E2B_Key', 'first-value', { metadata: { a: 'b' } })
  assert.deepEqual([created.name, created.version, created.metadata], ['e2b_key', 1, { a: 'b' }])
  const headers = { 'X-Key': Secret.fill('e2b_key'), 'X-Plain': 'plain' }
  const sandbox = await createSandbox(t, { network: { rules: { 'site.test': [{ transform: { headers } }] } } })
  const echo = () => output(sandbox, 'curl -s --compressed https://site.test/echo-key')
  assert.equal(await echo(), '*********** eulav-tsrif plain')
  assert.equal((await Secret.update('e2b_key', 'next')).version, 2)
  assert.equal(await echo(), '**** txen plain')

  assert.ok((await Secret.list().nextItems()).some((secret) => secret.secretId === created.secretId))
  assert.equal(await Secret.destroy(created.secretId), true)
  assert.equal(await Secret.exists('e2b_key'), false)
  await assert.rejects(Secret.getInfo('e2b_key'), SecretNotFoundError)
  assert.match(await echo(), /refused by secrets/)
})

test('egressProxy carries the traffic, and keeps its password', async (t) => {
  const egressProxy = { address: 'other.test:1080', username: 'proxy-user', password: 'proxy-password' }
  const sandbox = await createSandbox(t, { network: { egressProxy } })
  assert.ok(await reaches(sandbox, 'http://site.test'))
  assert.deepEqual((await sandbox.getInfo()).network.egressProxy, { address: egressProxy.address, username: egressProxy.username })
  await sandbox.updateNetwork({ egressProxy: { ...egressProxy, password: 'wrong' } })
  assert.ok(!(await reaches(sandbox, 'http://site.test')))
})

test('allowPublicTraffic, maskRequestHost and httpsPorts', async (t) => {
  const sandbox = await createSandbox(t, { network: { allowPublicTraffic: false, maskRequestHost: 'inside:${PORT}', httpsPorts: [8443] } })
  await sandbox.commands.run('openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout key.pem -out cert.pem')
  await sandbox.commands.run(
    `node -e "https.createServer({key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem')}, (q, s) => s.end(q.headers.host)).listen(8443)"`,
    { background: true },
  )
  const visit = (headers) => fetch(process.env.E2B_SANDBOX_URL, { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '8443', ...headers } })
  const response = await eventually('the server in the sandbox', async () => {
    const answer = await visit({ 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken })
    return answer.ok && answer
  })
  assert.equal(await response.text(), 'inside:8443')
  assert.equal((await visit({})).status, 403)
})
