-- The start of every script. ARGV: a fresh epoch, the member's id, its lease in ms, then the rest.
local stream, state = KEYS[1], KEYS[2]
local member, lease = ARGV[2], tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- An epoch lasts while the state, the stream and the server's history are all the same ones.
-- A restart or failover changes the replication id, and a new stream lacks our group.
local history = assert(string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)'), 'no replication id')
local marked = not redis.pcall('XINFO', 'CONSUMERS', stream, 'miss-guard').err
local epoch, known_history, since, clock = unpack(redis.call('HMGET', state, 'epoch', 'history', 'since', 'clock'))
-- After the clock is set back, the lease of a member that has gone would hold up every write.
local set_back = clock and clock - now > 1000
if not epoch or known_history ~= history or not marked or set_back then
  epoch, since = ARGV[1], now
  redis.call('DEL', state)
  if not marked then redis.call('XGROUP', 'CREATE', stream, 'miss-guard', '$', 'MKSTREAM') end
  redis.call('HSET', state, 'epoch', epoch, 'history', history, 'since', now, 'clock', now)
end

local function fields(flat)
  local map = {}
  for i = 1, #flat, 2 do map[flat[i]] = flat[i + 1] end
  return map
end

-- Forgets members whose lease has ended, and returns what is left of the longest.
local function sweep()
  local all, longest = fields(redis.call('HGETALL', state)), 0
  for name in pairs(all) do
    local id = string.match(name, '^%a+:(.+)')
    local left = id and (all['lease:' .. id] or 0) - now
    if id and left < 0 then
      redis.call('HDEL', state, name)
    elseif id then
      longest = math.max(longest, left + 1)
    end
  end
  return longest
end
