//! Costs, use and limits: amounts by resource name.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Name;

/// A quantity in thousandths, so that running totals of fractional cores stay exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(i128);

impl Amount {
    /// No amount at all.
    pub const ZERO: Self = Self(0);

    /// Rounds to a thousandth. The cast saturates far below the point where a sum could overflow.
    pub fn from_f64(value: f64) -> Self {
        Self(i128::from((value * 1000.0).round() as i64))
    }

    /// The amount in whole units and their fraction.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    fn whole(self) -> Option<i64> {
        i64::try_from(self.0 / 1000).ok().filter(|_| self.0 % 1000 == 0)
    }
}

impl From<i64> for Amount {
    fn from(value: i64) -> Self {
        Self(i128::from(value) * 1000)
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<i64> for Amount {
    type Output = Self;
    fn mul(self, count: i64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.whole() {
            Some(whole) => serializer.serialize_i64(whole),
            None => serializer.serialize_f64(self.as_f64()),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(Self::from_f64)
    }
}

/// Amounts by resource name. As a cost or a use, a missing name is zero; as a limit, it is unlimited.
///
/// They are in the order of their names. A pass copies and compares thousands, which a list does faster than a tree.
#[derive(Clone, Debug, Default, Eq, Deserialize)]
#[serde(from = "BTreeMap<Name, Amount>")]
pub struct Resources(Vec<(Name, Amount)>);

/// The names that every label's cost has. They are shared, so that comparing two costs reads no text.
static USUAL_NAMES: LazyLock<[Name; 3]> =
    LazyLock::new(|| [Resources::CORES, Resources::INSTANCES, Resources::RAM].map(Name::from));

impl PartialEq for Resources {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |(one, other): (&(Name, Amount), &(Name, Amount))| {
            one.1 == other.1 && (Name::ptr_eq(&one.0, &other.0) || one.0 == other.0)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }
}

impl From<BTreeMap<Name, Amount>> for Resources {
    fn from(amounts: BTreeMap<Name, Amount>) -> Self {
        Self(amounts.into_iter().collect())
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Resources {
    /// The number of nodes, which `max-servers` limits.
    pub const INSTANCES: &str = "instances";
    /// The number of processor cores.
    pub const CORES: &str = "cores";
    /// The memory in MiB.
    pub const RAM: &str = "ram";

    /// The cost of one node. Zuul expects all three keys, with 0 for what is unknown.
    pub fn instance(cores: Amount, ram_mib: Amount) -> Self {
        Self(USUAL_NAMES.iter().cloned().zip([cores, Amount::from(1), ram_mib]).collect())
    }

    /// The amount, if the name is there.
    pub fn get(&self, name: &str) -> Option<Amount> {
        self.position(name).ok().map(|at| self.0[at].1)
    }

    /// Where the name is, or else where it belongs.
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| (**own).cmp(name))
    }

    /// Replaces the name's amount, which `change` is given if there is one.
    fn update(&mut self, name: &Name, change: impl FnOnce(Option<Amount>) -> Amount) {
        match self.position(name) {
            Ok(at) => self.0[at].1 = change(Some(self.0[at].1)),
            Err(at) => self.0.insert(at, (name.clone(), change(None))),
        }
    }

    /// The amount, or zero.
    pub fn amount(&self, name: &str) -> Amount {
        self.get(name).unwrap_or_default()
    }

    /// Adds or replaces an amount.
    pub fn set(&mut self, name: &str, amount: Amount) {
        self.update(&name.into(), |_| amount);
    }

    /// Whether no name is there.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names and amounts, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// Adds `cost` `count` times. A negative count takes it away.
    pub fn add_times(&mut self, cost: &Self, count: i64) {
        for (name, amount) in cost.iter() {
            self.update(name, |total| total.unwrap_or_default() + amount * count);
        }
    }

    /// Takes `self` as limits, and finds the first that `needed` on top of `used` would pass.
    ///
    /// Reaching a limit exactly fits. An overdrawn resource blocks even what does not need it.
    pub fn shortfall(&self, used: &Self, needed: &Self) -> Option<Shortfall> {
        self.iter().find_map(|(resource, limit)| {
            let (used, needed) = (used.amount(resource), needed.amount(resource));
            (used + needed > limit).then(|| Shortfall { resource: resource.clone(), limit, used, needed })
        })
    }

    /// Takes `self` as limits, and counts how many times `cost` fits on top of `used`.
    pub fn room_for(&self, used: &Self, cost: &Self) -> usize {
        let times =
            |(resource, limit): (&Name, Amount)| match (limit - used.amount(resource), cost.amount(resource))
            {
                (Amount(..0), _) => 0,
                (Amount(left), Amount(each @ 1..)) => usize::try_from(left / each).unwrap_or(usize::MAX),
                _ => usize::MAX,
            };
        self.iter().map(times).min().unwrap_or(usize::MAX)
    }

    /// Takes `self` as limits, and tells whether they allow no node at all.
    pub fn allows_no_node(&self) -> bool {
        self.get(Self::INSTANCES).is_some_and(|servers| servers <= Amount::ZERO)
    }

    /// Raises each amount to at least that in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.update(name, |own| own.map_or(amount, |own| own.max(amount)));
        }
    }

    /// Lowers each amount to at most that in `other`, where a missing one is zero.
    pub fn lower_to(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(name, own)| *own = other.amount(name).min(*own));
    }

    /// Takes `self` as limits, and gives the share that is used of the scarcest, from 0 to 1 and over.
    pub fn fullness(&self, used: &Self) -> f64 {
        self.iter()
            .filter(|(_, limit)| *limit > Amount::ZERO)
            .map(|(resource, limit)| used.amount(resource).as_f64() / limit.as_f64())
            .fold(0.0, f64::max)
    }
}

impl<N: Into<Name>, A: Into<Amount>> FromIterator<(N, A)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, A)>>(entries: I) -> Self {
        BTreeMap::from_iter(entries.into_iter().map(|(name, amount)| (name.into(), amount.into()))).into()
    }
}

/// Overlays: a later entry replaces an earlier one of the same name.
impl<N: Into<Name>> Extend<(N, Amount)> for Resources {
    fn extend<I: IntoIterator<Item = (N, Amount)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(name, amount)| self.update(&name.into(), |_| amount));
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.add_times(other, -1);
    }
}

/// What a configuration calls the limit on a resource.
pub fn limit_key(resource: &str) -> String {
    match resource {
        Resources::INSTANCES => "max-servers".to_owned(),
        Resources::CORES | Resources::RAM | "volumes" | "volume-gb" => format!("max-{resource}"),
        other => other.to_owned(),
    }
}

/// A limit that stands in the way, with the figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    /// The resource that is short.
    pub resource: Name,
    /// The limit on it.
    pub limit: Amount,
    /// What is in use.
    pub used: Amount,
    /// What the request would add.
    pub needed: Amount,
}

impl Shortfall {
    /// The limit and its use, whatever the request needs.
    pub fn usage(&self) -> String {
        format!("{} is at {} of {}", limit_key(&self.resource), self.used, self.limit)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, limit, needed, .. } = self;
        if needed > limit {
            write!(f, "{} is {limit}, and the request needs {needed}", limit_key(resource))
        } else {
            write!(f, "{}, and the request needs {needed}", self.usage())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores(value: f64) -> Resources {
        Resources::from_iter([("cores", Amount::from_f64(value))])
    }

    #[test]
    fn fractions_add_up_exactly() {
        let mut used = Resources::default();
        used.add_times(&cores(0.1), 2);
        assert_eq!(cores(0.3).shortfall(&used, &cores(0.1)), None);
        used += &cores(0.1);
        let short = cores(0.3).shortfall(&used, &cores(0.1)).unwrap();
        assert_eq!(short.to_string(), "max-cores is at 0.3 of 0.3, and the request needs 0.1");
    }

    #[test]
    fn an_overdrawn_resource_blocks_what_does_not_need_it() {
        let needed = Resources::from_iter([("ram", 1)]);
        assert_eq!(&*cores(1.0).shortfall(&cores(2.0), &needed).unwrap().resource, "cores");
    }

    #[test]
    fn whole_amounts_are_json_integers() {
        let cost = Resources::instance(Amount::from_f64(0.5), Amount::from(512));
        assert_eq!(serde_json::to_string(&cost).unwrap(), r#"{"cores":0.5,"instances":1,"ram":512}"#);
    }
}
