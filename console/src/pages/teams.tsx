import type { VNode } from 'preact'
import { type Api, list } from '../api'
import { useLoad } from '../live'

/** Lets a key that sees several teams choose one. */
export function TeamPicker({ team, onPick }: { team: string; onPick: (team: string) => void }): VNode | null {
  const { value: teams = [] } = useLoad(() => list<Api['Team']>('/teams'), [])
  if (teams.length < 2) return null
  return (
    <select aria-label="Team" value={team} onChange={(event) => onPick(event.currentTarget.value)}>
      {teams.map(({ name }) => <option key={name} value={name}>{name}</option>)}
    </select>
  )
}
