//! The plain lookups: what counts as absent, and which requests share an absence.

use std::convert::Infallible;

use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::plain;

use crate::support::app::{Find, filter_of, users};
use crate::support::table::{Fault, Table};

#[derive(Debug, PartialEq)]
enum FindError {
    NoSuchUser(u64),
    Down,
}

#[tokio::test(start_paused = true)]
async fn a_not_found_error_is_absorbed_and_other_errors_are_not() {
    let (users, table) = (users().filter(filter_of([1, 2])).start().unwrap(), Table::with([1]));
    let lookup = plain::not_found_error(
        |error| matches!(error, FindError::NoSuchUser(_)),
        |&id| FindError::NoSuchUser(id),
    );
    let storage = table.clone().map_err(|_| FindError::Down);
    let storage = storage.map_result(|row| row?.ok_or(FindError::NoSuchUser(2)));
    let find = users.protect(lookup).layer(storage);

    table.spoil_next_lookup(Fault::Fails);
    assert_eq!(find.clone().oneshot(2).await, Err(FindError::Down));
    assert_eq!(find.clone().oneshot(1).await, Ok(1));
    for id in [2, 2, 3] {
        assert_eq!(find.clone().oneshot(id).await, Err(FindError::NoSuchUser(id)));
    }
    let total = users.report().total;
    assert_eq!([total.errors, total.empty_hits, total.negative_hits, total.rejected], [1; 4]);
    assert_eq!(table.lookups(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_empty_list_can_mean_absent() {
    let (users, table) = (users().filter(filter_of([1, 2])).start().unwrap(), Table::with([1]));
    let lookup = plain::absent_when(Vec::is_empty, |_| Vec::new());
    let list = users.protect(lookup).layer(table.clone().map_response(Vec::from_iter));

    for (id, rows) in [(1, vec![1]), (2, vec![]), (2, vec![]), (3, vec![]), (1, vec![1])] {
        assert_eq!(list.clone().oneshot(id).await, Ok(rows));
    }
    assert_eq!(table.lookups(), 3);
}

#[derive(Clone, Copy, Hash)]
struct GetDocument {
    id: u64,
    caller: &'static str,
}

#[tokio::test(start_paused = true)]
async fn an_absence_for_one_caller_hides_nothing_from_another_and_a_create_ends_both() {
    let (documents, table) = (users().start().unwrap(), Table::with([1]));
    let storage = table.clone();
    let handler = service_fn(move |request: GetDocument| {
        let visible = move |row: Option<u64>| row.filter(|_| request.caller != "stranger");
        storage.clone().map_response(visible).oneshot(request.id)
    });
    let lookup = plain::option().keyed_by(|request: &GetDocument| Some(request.id));
    let service = documents.protect(lookup).layer(handler);
    let get = async |id, caller| service.clone().oneshot(GetDocument { id, caller }).await.unwrap();

    assert_eq!([get(1, "stranger").await, get(1, "stranger").await], [None, None]);
    assert_eq!((get(1, "owner").await, table.lookups()), (Some(1), 2));

    assert_eq!([get(2, "owner").await, get(2, "editor").await], [None, None]);
    table.insert(2);
    documents.created(&2).await.unwrap();
    assert_eq!([get(2, "owner").await, get(2, "editor").await], [Some(2), Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn long_requests_that_differ_in_any_one_byte_are_different_variants() {
    let (users, table) = (users().start().unwrap(), Table::default());
    let lookup = plain::option().keyed_by(|_: &(String, String)| Some(7));
    let find = users.protect(lookup).layer(table.clone().map_request(|_| 7));

    for _ in 0..2 {
        for place in 0..300 {
            let text = format!("{}x{}", "-".repeat(place), "-".repeat(299 - place));
            let (head, tail) = text.split_at(100);
            find.clone().oneshot((head.to_owned(), tail.to_owned())).await.unwrap();
        }
        assert_eq!(table.lookups(), 300);
    }
}

#[tokio::test(start_paused = true)]
async fn two_lookups_over_one_keyspace_do_not_share_absences() {
    let users = users().start().unwrap();
    let (avatars, profiles) = (Table::default().behind(&users), Table::with([7]).behind(&users));
    assert!(!avatars.finds(7).await);
    assert!(profiles.finds(7).await);
}

#[tokio::test(start_paused = true)]
async fn one_layer_shares_absences_among_services_of_one_type_only() {
    let (layer, table) = (users().start().unwrap().protect(plain::option()), Table::default());
    for _connection in 0..2 {
        assert!(!Find::new(layer.layer(table.clone())).finds(7).await);
    }
    assert_eq!(table.lookups(), 1);

    let names = layer.layer(service_fn(async |_: u64| Ok::<_, Infallible>(Some("ada"))));
    assert_eq!(names.oneshot(7).await, Ok(Some("ada")));
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_key_always_reaches_the_service() {
    let (users, table) = (users().filter(filter_of([1])).start().unwrap(), Table::default());
    let lookup = plain::option().keyed_by(|_: &u64| None);
    let find = Find::new(users.protect(lookup).layer(table.clone()));
    assert!(!find.finds(7).await && !find.finds(7).await);
    assert_eq!(table.lookups(), 2);
}
