import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import { type Api, get, route, send } from '../api'
import { mebibytes } from '../format'
import { useLoad } from '../live'
import { Ask, type Entered, Field } from '../ui/actions'
import { Await, Facts, Header, Meter, Section } from '../ui/parts'
import { TeamPicker } from './teams'

const bounds: [keyof Api['Quota'], string][] = [
  ['sandboxes', 'Sandboxes'], ['cpus', 'CPUs'], ['memory_mib', 'Memory in MiB'], ['storage_mib', 'Storage in MiB'], ['requests_per_second', 'Requests per second'],
]

const hours = (seconds: number): string => (seconds / 3600).toFixed(2)

export function Usage({ identity }: { identity: Api['Identity'] }): VNode {
  const [team, setTeam] = useState(identity.team)
  const path = route`/teams/${team}`
  const loaded = useLoad(() => Promise.all([get<Api['Team']>(path), get<Api['Usage']>(`${path}/usage`)]), [team], { every: 5000, events: 'any' })
  const quota = loaded.value?.[0].quota
  const setQuota = (entered: Entered): Promise<unknown> => send('PUT', `${path}/quota`, Object.fromEntries(bounds.map(([name]) => [name, entered.number(name)])))
  async function createTeam(entered: Entered): Promise<void> {
    setTeam((await send<Api['Team']>('POST', '/teams', { name: entered.text('name').trim() })).name)
  }
  return (
    <>
      <Header title="Usage">
        <TeamPicker team={team} onPick={setTeam} />
        {identity.admin && <Ask label="New team" title="New team" verb="Create" run={createTeam}><Field label="Name" name="name" required /></Ask>}
        {identity.admin && quota && (
          <Ask label="Set quota" title={`Quota of ${team}`} verb="Save" tone="primary" run={setQuota}>
            {bounds.map(([name, label]) => <Field label={label} name={name} type="number" min={1} placeholder="no quota" defaultValue={String(quota[name] || '')} />)}
          </Ask>
        )}
      </Header>
      <Await loaded={loaded}>
        {([{ quota }, usage]) => (
          <>
            <Section title="Held now">
              <div class="gauges">
                <Meter name="Sandboxes" used={usage.sandboxes} limit={quota.sandboxes} />
                <Meter name="CPUs" used={usage.cpus} limit={quota.cpus} />
                <Meter name="Memory" used={usage.memory_mib} limit={quota.memory_mib} show={mebibytes} />
                <Meter name="Storage" used={usage.storage_mib} limit={quota.storage_mib} show={mebibytes} />
              </div>
            </Section>
            <Section title="Since the team was made">
              <Facts
                of={{
                  'Sandboxes created': usage.sandboxes_created,
                  'Hours running': hours(usage.running_seconds),
                  'CPU hours': hours(usage.cpu_seconds),
                  'GiB hours of memory': hours(usage.memory_gib_seconds),
                }}
              />
            </Section>
          </>
        )}
      </Await>
    </>
  )
}
