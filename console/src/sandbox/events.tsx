import type { VNode } from 'preact'
import { type Api, list } from '../api'
import { words } from '../format'
import { useLoad } from '../live'
import { Await, Badge, Table, Untrusted } from '../ui/parts'
import { type Props, pathOf } from './controls'

export function Events({ sandbox }: Props): VNode {
  const loaded = useLoad(async () => (await list<Api['Event']>(`${pathOf(sandbox)}/events`)).reverse(), [sandbox.id], { events: sandbox.id })
  return (
    <Await loaded={loaded}>
      {(events) => (
        <Table
          rows={events}
          id={(event) => event.seq}
          empty="Nothing has happened yet."
          columns={{
            Time: (event) => <time dateTime={event.at}>{new Date(event.at).toLocaleString()}</time>,
            Event: (event) => <Badge of={event.type} />,
            Cause: (event) => words(event.cause) + (event.platform_fault ? ' (a fault of the platform)' : ''),
            Detail: (event) => <Untrusted text={event.detail} />,
            Generation: (event) => event.generation,
          }}
        />
      )}
    </Await>
  )
}
