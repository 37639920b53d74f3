import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import { type Api, get, list, send } from '../api'
import { clock, split, visible } from '../format'
import { useLoad } from '../live'
import { Ask, Field, notify } from '../ui/actions'
import { Await, Badge, Chips, Section, Table, Untrusted } from '../ui/parts'
import { type Props, pathOf } from './controls'

type Policy = Api['Egress']

const keptDecisions = 2000

/** The sandbox chooses what the log holds. A name such as `*` or `@set` must never become a rule. */
const plainHost = /^[a-z0-9_-]+(\.[a-z0-9_-]+)*$/i

/** Other refusals, as of a private address or a malformed request, are not for a rule to lift. */
const refusedByPolicy = (decision: Api['Decision']): boolean => decision.action === 'deny' && /^(default|rule) /.test(decision.rule)

const destination = (decision: Api['Decision']): string => decision.host || decision.address || ''

/** Returns a function that reads what is new in a log, and gives the newest entries first. */
function logReader(path: string): () => Promise<Api['Decision'][]> {
  let log: Api['Decision'][] = []
  return async () => {
    const fresh = await list<Api['Decision']>(path, { after: log[0]?.seq })
    log = fresh.reverse().concat(log).slice(0, keptDecisions)
    return log
  }
}

export function Egress({ sandbox }: Props): VNode {
  const path = `${pathOf(sandbox)}/network`
  const [onlyRefused, setOnlyRefused] = useState(false)
  const readPolicy = async (): Promise<Policy> => (await get<Api['Network']>(path)).egress ?? {}
  const policy = useLoad(readPolicy, [path], { events: sandbox.id })
  const log = useLoad(logReader(`${path}/log`), [path, sandbox.state], { every: 1500 })

  async function changeRules(change: (rules: Api['Rule'][]) => Api['Rule'][]): Promise<void> {
    const now = await readPolicy()
    await send('PATCH', path, { egress: { ...now, rules: change(now.rules ?? []) } })
  }
  async function allow(host: string, ports: string[]): Promise<void> {
    await changeRules((rules) => [{ action: 'allow', hosts: [host], ports }, ...rules])
    notify(`Added a rule that allows ${host}.`)
  }
  const isAllowed = (host: string): boolean =>
    !!policy.value?.rules?.some((rule) => rule.action === 'allow' && rule.hosts?.includes(host) && !rule.ports && !rule.methods && !rule.paths)

  function offer(decision: Api['Decision']): VNode | null {
    const host = destination(decision)
    if (!refusedByPolicy(decision) || !plainHost.test(host) || isAllowed(host) || sandbox.state === 'ended') return null
    return (
      <Ask label="Allow this host" title={`Allow ${host}?`} verb="Allow" run={(entered) => allow(host, split(entered.text('ports')))}>
        <p>The sandbox can then send this host anything that it holds. The new rule goes before all others.</p>
        <Field label="Ports" name="ports" placeholder="all" />
      </Ask>
    )
  }

  return (
    <>
      <Await loaded={policy}>
        {(now) => (
          <Section title="Rules" actions={<span class="muted">Where no rule matches: <Badge of={now.default ?? 'allow'} /></span>}>
            <Table
              rows={[...(now.rules ?? []).entries()]}
              id={([index]) => index}
              empty="There are no rules."
              columns={{
                Action: ([, rule]) => <Badge of={rule.action} />,
                Hosts: ([, rule]) => <Chips of={rule.hosts} />,
                Only: ([, rule]) => <Chips of={[rule.ports, rule.methods, rule.paths].flatMap((some) => some ?? [])} />,
                Name: ([, rule]) => rule.name,
              }}
              actions={([, rule]) => (
                <Ask label="Remove" title="Remove this rule?" tone="danger" run={() => changeRules((rules) => rules.filter((other) => JSON.stringify(other) !== JSON.stringify(rule)))}>
                  <p><Badge of={rule.action} /> <Chips of={rule.hosts} /></p>
                </Ask>
              )}
            />
          </Section>
        )}
      </Await>
      <Section title="Log" actions={<label class="check"><input type="checkbox" onChange={(event) => setOnlyRefused(event.currentTarget.checked)} />Only refusals</label>}>
        <Await loaded={log}>
          {(decisions) => (
            <Table
              rows={decisions.filter((decision) => !onlyRefused || decision.action === 'deny')}
              id={(decision) => decision.seq}
              empty="The gateway has logged no such traffic."
              columns={{
                Time: (decision) => <time dateTime={decision.at}>{clock(decision.at)}</time>,
                Action: (decision) => <Badge of={decision.action} />,
                Host: (decision) => <div class="host"><Untrusted text={destination(decision) + (decision.port ? `:${decision.port}` : '')} /></div>,
                Request: (decision) => <Untrusted text={[decision.protocol, decision.method, decision.path].filter(Boolean).join(' ')} />,
                Why: (decision) => <>{visible([decision.rule, decision.reason].filter(Boolean).join(': '))} <Chips of={decision.secrets} /></>,
              }}
              actions={offer}
            />
          )}
        </Await>
      </Section>
    </>
  )
}
