-- The rest of ARGV: the reader's epoch and last id, and the page size. A lease of 0 takes none.
local entries = {}
if ARGV[4] == epoch then
  entries = redis.call('XRANGE', stream, '(' .. ARGV[5], '+', 'COUNT', ARGV[6])
else
  sweep()
end
if lease > 0 and #entries < tonumber(ARGV[6]) then
  redis.call('HSET', state, 'lease:' .. member, now + lease)
end
local info = fields(redis.call('XINFO', 'STREAM', stream))
return {epoch, info['last-generated-id'], info['entries-added'], entries}
