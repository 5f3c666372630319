//! What the limit remembers of one caller, and what that says of its next request.

/// Scores are counted in parts of a miss, so that they can fade.
const MISS: i32 = 1024;
/// A caller *mostly misses* once its misses outnumber its finds by this many.
const MOSTLY_MISSES: i32 = 4 * MISS;
/// Below this score, a caller who has found records is a regular.
const MANY_MISSES: i32 = 64 * MISS;
/// Earlier finds can pay for this many misses, and no more.
const BEST_SCORE: i32 = -8 * MISS;
const WORST_SCORE: i32 = 4096 * MISS;
const HALF_LIFE_SECONDS: f32 = 60.0;
const RECENT_SECONDS: u8 = 2;
const LONG_AGO: u8 = 15;

/// A place in the order of the queue. Lower ranks are served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(pub(super) u8);

impl Rank {
    const REGULAR: Self = Self(0);
    const NEWCOMER: Self = Self(1);
    pub(super) const WORST: Self = Self::by_score(WORST_SCORE);

    /// One rank further back for each factor of four.
    const fn by_score(score: i32) -> Self {
        match (score / MISS).checked_ilog(4) {
            Some(power) => Self(2 + power as u8),
            None => Self(2),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// Misses minus finds of unknown keys. It halves each minute.
    score: i32,
    has_found_unknown_key: bool,
    pub(super) has_found_known_key: bool,
    /// Since its last find of an unknown key.
    seconds_since_find: u8,
}

impl Record {
    pub(super) const NEW: Self = Self {
        score: 0,
        has_found_unknown_key: false,
        has_found_known_key: false,
        seconds_since_find: LONG_AGO,
    };

    pub(super) fn after_miss(self) -> Self {
        Self { score: (self.score + MISS).min(WORST_SCORE), ..self }
    }

    #[inline]
    pub(super) fn after_find(self) -> Self {
        let score: i32 = (self.score - MISS).max(BEST_SCORE);
        Self { score, has_found_unknown_key: true, seconds_since_find: 0, ..self }
    }

    /// A known key buys no misses, or a flood could pay its way with requests for `/robots.txt`.
    #[inline]
    pub(super) fn after_known_find(self) -> Self {
        Self { has_found_known_key: true, ..self }
    }

    #[inline]
    pub(super) fn aged(self, seconds: u16) -> Self {
        if seconds == 0 {
            return self;
        }
        let kept: f32 = (-f32::from(seconds) / HALF_LIFE_SECONDS).exp2();
        let since_find: u16 = seconds.saturating_add(self.seconds_since_find.into());
        Self {
            score: (self.score as f32 * kept) as i32,
            seconds_since_find: since_find.min(LONG_AGO.into()) as u8,
            ..self
        }
    }

    /// Its own record says too little, so it is judged by how other newcomers fare.
    #[inline]
    pub(super) fn is_newcomer(self) -> bool {
        !self.has_found_unknown_key && self.score < MOSTLY_MISSES
    }

    /// It has found something, and missed little.
    pub(super) fn is_regular(self) -> bool {
        self.has_found_anything() && self.score < MANY_MISSES
    }

    #[inline]
    pub(super) fn has_found_recently(self) -> bool {
        self.seconds_since_find <= RECENT_SECONDS
    }

    /// `None` if the caller is not likely to miss, and so never joins the queue.
    #[inline]
    pub(super) fn rank(self, do_newcomers_miss: impl FnOnce() -> bool) -> Option<Rank> {
        if self.is_newcomer() {
            let rank: Rank = if self.score > MISS / 2 { Rank::by_score(0) } else { Rank::NEWCOMER };
            return do_newcomers_miss().then_some(rank);
        }
        if self.score < MOSTLY_MISSES {
            return None;
        }
        Some(if self.is_regular() { Rank::REGULAR } else { Rank::by_score(self.score) })
    }

    /// When the table is full, the record that says least is dropped. So ever new addresses, with one
    /// miss each, push out each other, and neither a regular nor a heavy flooder.
    pub(super) fn worth_keeping(self) -> i32 {
        let for_finds: i32 = if self.has_found_anything() { MOSTLY_MISSES } else { 0 };
        (self.score.abs() + for_finds) / MISS
    }

    fn has_found_anything(self) -> bool {
        self.has_found_unknown_key || self.has_found_known_key
    }

    /// 24 bits of score, 4 of time and 2 flags.
    #[inline]
    pub(super) fn to_bits(self) -> u32 {
        (self.score - BEST_SCORE).cast_unsigned() << 8
            | u32::from(self.seconds_since_find) << 4
            | u32::from(self.has_found_unknown_key) << 1
            | u32::from(self.has_found_known_key)
    }

    #[inline]
    pub(super) fn from_bits(bits: u32) -> Self {
        Self {
            score: (bits >> 8).cast_signed() + BEST_SCORE,
            seconds_since_find: (bits >> 4) as u8 & LONG_AGO,
            has_found_unknown_key: bits & 2 != 0,
            has_found_known_key: bits & 1 != 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut record: Record, times: u32, change: fn(Record) -> Record) -> Record {
        for _ in 0..times {
            record = change(record);
        }
        record
    }

    fn missed(times: u32) -> Record {
        after(Record::NEW, times, Record::after_miss)
    }

    #[test]
    fn a_caller_mostly_misses_once_its_misses_lead_by_four() {
        let even: Record = missed(1).after_find();
        assert_eq!(after(even, 3, Record::after_miss).rank(|| true), None);
        assert_eq!(after(even, 4, Record::after_miss).rank(|| false), Some(Rank::REGULAR));
    }

    #[test]
    fn known_keys_buy_no_misses_and_finds_buy_eight() {
        assert!(after(missed(4), 100, Record::after_known_find).rank(|| false).is_some());
        let finder: Record = after(Record::NEW, 100, Record::after_find);
        assert_eq!(after(finder, 11, Record::after_miss).rank(|| true), None);
        assert!(after(finder, 12, Record::after_miss).rank(|| false).is_some());
    }

    #[test]
    fn a_newcomer_is_judged_by_its_group() {
        assert_eq!(missed(3).rank(|| false), None);
        assert_eq!(Record::NEW.rank(|| true), Some(Rank::NEWCOMER));
    }

    #[test]
    fn regulars_come_first_then_newcomers_then_those_who_missed_least() {
        let order: [Record; 6] = [
            missed(10).after_known_find(),
            Record::NEW,
            missed(1),
            missed(10),
            missed(100).after_known_find(),
            missed(100_000),
        ];
        let ranks: [Option<Rank>; 6] = order.map(|record| record.rank(|| true));
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        assert_eq!((ranks[0], ranks[5]), (Some(Rank::REGULAR), Some(Rank::WORST)));
    }

    #[test]
    fn misses_halve_each_minute_and_a_find_is_recent_for_two_seconds() {
        assert_eq!(missed(8).aged(60), missed(4));
        assert!(Record::NEW.after_find().aged(2).has_found_recently());
        assert!(!Record::NEW.after_find().aged(2).aged(1).has_found_recently());
    }

    #[test]
    fn a_record_survives_packing() {
        let best: Record = after(Record::NEW, 9, Record::after_find);
        for record in [Record::NEW, best, best.aged(7), missed(100_000).after_known_find()] {
            assert_eq!(Record::from_bits(record.to_bits()), record);
        }
    }
}
