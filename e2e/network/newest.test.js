// The network options that only E2B's newest client has.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ALL_TRAFFIC, Sandbox } from 'e2b'
import { createSandbox, output } from '../support.js'

const reaches = async (sandbox, url) => (await output(sandbox, `curl -sf -m 60 ${url} || true`)) === 'ok'

test('dnsServers are opened beside allowed names, and shown again', async (t) => {
  const named = { allowOut: ['site.test'], denyOut: [ALL_TRAFFIC] }
  const sandbox = await createSandbox(t, { network: { ...named, dnsServers: ['10.99.0.20'] } })
  const state = async () => {
    const { allowOut, dnsServers } = (await sandbox.getInfo()).network
    return [allowOut, dnsServers, await reaches(sandbox, 'http://10.99.0.20')]
  }
  assert.deepEqual(await state(), [['site.test'], ['10.99.0.20'], true])
  await sandbox.updateNetwork({ ...named, dnsServers: [] })
  assert.deepEqual(await state(), [['site.test'], [], false])
  await sandbox.updateNetwork({ denyOut: [ALL_TRAFFIC], dnsServers: ['10.99.0.20'] })
  assert.deepEqual(await state(), [undefined, ['10.99.0.20'], false])
  await assert.rejects(Sandbox.create({ network: { dnsServers: ['dns.site.test'] } }), { message: /IPv4/ })
})

test('egressProxy speaks TLS, and verifies the proxy', async (t) => {
  const login = { username: 'proxy-user', password: 'proxy-password' }
  const tls = { serverName: 'proxy.other.test', caCert: process.env.AUTHORITY }
  const sandbox = await createSandbox(t, { network: { egressProxy: { address: '10.99.0.20:1443', ...login, tls } } })
  assert.ok(await reaches(sandbox, 'http://site.test'))
  assert.equal((await sandbox.getInfo()).network.egressProxy.tls.serverName, tls.serverName)

  const stranger = await output(sandbox, 'cat $NODE_EXTRA_CA_CERTS')
  for (const [address, setting, works] of [
    ['other.test:1443', true, true],
    ['other.test:1443', { caCert: stranger }, false],
    ['other.test:1080', true, false],
  ]) {
    await sandbox.updateNetwork({ egressProxy: { address, ...login, tls: setting } })
    assert.equal(await reaches(sandbox, 'http://site.test'), works, `${address} with ${JSON.stringify(setting)}`)
  }
  await assert.rejects(sandbox.updateNetwork({ egressProxy: { address: 'other.test:1443', tls: { caCert: 'text' } } }), { message: /PEM/ })
})
