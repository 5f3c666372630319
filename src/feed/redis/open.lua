-- The start of every script. ARGV: a fresh epoch, the member's id, its lease in ms, then the rest.
local stream, state = KEYS[1], KEYS[2]
local member, lease = ARGV[2], tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- An epoch lasts while the state, the stream and the server's history are all the same ones.
-- A restart or failover changes the replication id; a new stream lacks the epoch's group.
local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
local epoch, known_history, since = unpack(redis.call('HMGET', state, 'epoch', 'history', 'since'))
if not epoch or known_history ~= history or redis.pcall('XINFO', 'CONSUMERS', stream, epoch).err then
  if epoch then redis.pcall('XGROUP', 'DESTROY', stream, epoch) end
  epoch, since = ARGV[1], now
  redis.call('XGROUP', 'CREATE', stream, epoch, '$', 'MKSTREAM')
  redis.call('DEL', state)
  redis.call('HSET', state, 'epoch', epoch, 'history', history or '', 'since', now)
end

local function fields(flat)
  local map = {}
  for i = 1, #flat, 2 do map[flat[i]] = flat[i + 1] end
  return map
end

-- Forgets members whose lease has ended, and returns what is left of the others' longest.
local function sweep()
  local all, longest = fields(redis.call('HGETALL', state)), 0
  for name in pairs(all) do
    local id = string.match(name, '^%a+:(.+)')
    local left = id and (all['lease:' .. id] or 0) - now
    if id and left < 0 then
      redis.call('HDEL', state, name)
    elseif id and id ~= member then
      longest = math.max(longest, left + 1)
    end
  end
  return longest
end
