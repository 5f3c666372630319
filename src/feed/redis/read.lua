-- The rest of ARGV: the reader's epoch, id and count, and about how many bytes a page may hold.
-- A lease of 0 takes none.
local id, count, room = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
local info = fields(redis.call('XINFO', 'STREAM', stream))
local added = info['entries-added']

local function is_later(a, b)
  local a_ms, a_seq, b_ms, b_seq = string.match(a .. '-' .. b, '(%d+)-(%d+)-(%d+)-(%d+)')
  return (a_ms == b_ms and a_seq - b_seq or a_ms - b_ms) > 0
end

-- Judged on every page: a reader that reports a position vouches for all that lies before it.
local intact = ARGV[4] == epoch and count <= added and count >= added - info['length']
  and not is_later(info['max-deleted-entry-id'], id)

local entries = {}
while intact and count < added and room > 0 do
  local some = redis.call('XRANGE', stream, '(' .. id, '+', 'COUNT', 8)
  intact = #some > 0
  for _, entry in ipairs(some) do
    entries[#entries + 1], id, count = entry, entry[1], count + 1
    for _, word in ipairs(entry[2]) do room = room - #word - 16 end
  end
end
if not intact then
  id, count = info['last-generated-id'], added
  sweep()
end

local caught_up = count >= added
if caught_up and lease > 0 then
  redis.call('HSET', state, 'lease:' .. member, now + lease, 'clock', now)
end
return {epoch, id, count, entries, intact and 1 or 0, caught_up and 1 or 0}
