//! Joins the filter's rebuilds to the change feed.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use siphasher::sip128::SipHasher13;

use crate::error::BoxError;
use crate::feed::connection::Feed;
use crate::feed::{Action, Change};
use crate::filter::rebuild::context::Peers;
use crate::filter::state::FilterState;
use crate::key::Digest;

/// The other instances, as a rebuild of the filter sees them.
pub(super) struct FeedPeers {
    pub(super) feed: Arc<Feed>,
    pub(super) filter: Arc<FilterState>,
    pub(super) hasher: SipHasher13,
}

impl FeedPeers {
    fn add_created_keys(&self, change: &Change) {
        if change.action != Action::Created {
            return;
        }
        for key in &change.keys {
            self.filter.admit(Digest::of(&self.hasher, key));
        }
    }
}

impl Peers for FeedPeers {
    fn position(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(self.feed.joined())
    }

    fn admit_before<'a>(&'a self, position: &'a str) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(
            self.feed.look_back(position, self.filter.scan_lag(), |change| {
                self.add_created_keys(change)
            }),
        )
    }

    fn admit_since<'a>(&'a self, position: &'a str) -> BoxFuture<'a, Result<bool, BoxError>> {
        Box::pin(self.feed.replay(position, |change| self.add_created_keys(change)))
    }

    fn wait_for_turn(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.feed.wait_for_turn())
    }

    fn keep_turn(&self) -> BoxFuture<'_, Infallible> {
        Box::pin(self.feed.keep_turn())
    }

    fn end_turn(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.feed.end_turn())
    }
}
