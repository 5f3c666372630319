//! Picks one parameter by name through axum's own deserializers, so that it parses as a handler's.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor,
};

thread_local! {
    /// axum's extractors take a type and no seed, so the name cannot be handed to them.
    static NAME: Cell<&'static str> = const { Cell::new("") };
}

pub(super) struct Named<T>(pub(super) T);

#[inline]
pub(super) fn with_name<R>(name: &'static str, extract: impl FnOnce() -> R) -> R {
    NAME.set(name);
    extract()
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pick(NAME.get(), PhantomData))
    }
}

struct Pick<T>(&'static str, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Pick<T> {
    type Value = Named<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("named parameters")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut parameters: A) -> Result<Named<T>, A::Error> {
        let mut picked: Option<T> = None;
        while let Some(is_wanted) = parameters.next_key_seed(Is(self.0))? {
            if !is_wanted {
                parameters.next_value::<IgnoredAny>()?;
            } else if picked.replace(parameters.next_value()?).is_some() {
                // Handlers differ on which of the two counts.
                return Err(Error::duplicate_field(self.0));
            }
        }
        picked.map(Named).ok_or_else(|| Error::missing_field(self.0))
    }
}

struct Is(&'static str);

impl<'de> DeserializeSeed<'de> for Is {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Is {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a parameter's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name == self.0)
    }
}
