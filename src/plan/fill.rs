//! Whether one pool can serve one request: never, now, or once there is room.

use slipway_driver::{Amount, ErrorKind, Name, NodeId, RequestId, Resources};

use super::matching::assign;
use super::pass::Pass;
use super::registry::Local;
use super::{Booking, Health, PATIENCE, Pick, Refusal, Step, Wait};
use crate::store::Scope;
use crate::store::records::{Node, Request, TenantUse};
use crate::time::Time;

/// All of a request's nodes are written in one transaction, which has to fit in a ZooKeeper packet.
const MOST_NODES: usize = 100;

/// What a request asks of a pool.
#[derive(Clone, Copy)]
pub struct Want<'r> {
    pub labels: &'r [Name],
    pub tenant: Option<&'r Name>,
    pub reuse: bool,
    pub since: Time,
}

impl<'r> Want<'r> {
    pub fn of(request: &'r Request, since: Time) -> Self {
        Self { labels: &request.labels, tenant: request.tenant.as_ref(), reuse: request.may_reuse(), since }
    }
}

/// How a pool would serve a request.
pub struct Fill<'a> {
    pub local: Local<'a>,
    pub picks: Vec<Pick>,
    /// The tenant comes first, so that a request which its tenant holds up never pauses a pool.
    pub charges: Vec<(Scope, Resources)>,
    /// What stands in the way.
    pub wait: Option<Wait>,
}

impl Fill<'_> {
    pub fn launches(&self) -> usize {
        self.picks.iter().filter(|pick| matches!(pick, Pick::Launch { .. })).count()
    }

    /// The request's own, and one for each node.
    pub fn locks(&self) -> usize {
        1 + self.picks.len()
    }

    /// The nodes, if the request could have them all at once.
    fn all_ready(&self) -> Option<Vec<&NodeId>> {
        self.picks.iter().map(|pick| pick.node().filter(|_| matches!(pick, Pick::Ready(_)))).collect()
    }
}

impl<'a> Pass<'a> {
    /// `local` must offer all of the labels.
    pub fn fill(&mut self, local: Local<'a>, want: Want) -> Result<Fill<'a>, Refusal> {
        let unavailable = self.availability(local, want)?;
        let picks = self.pick(local, want);
        let mut all = Resources::default();
        for pick in &picks {
            match pick {
                Pick::Launch { cost, .. } => all += cost,
                Pick::Ready(id) | Pick::Building(id) => {
                    all += &self.mirror.node(id).map(|node| self.world.cost(node)).unwrap_or_default();
                }
            }
        }
        let mut charges =
            Vec::from_iter(want.tenant.map(|tenant| (Scope::Tenant(tenant.clone()), all.clone())));
        for scope in local.scopes(None) {
            // A spare node counts in its pool already, unless it is a slot.
            let launched = want.labels.iter().zip(&picks).filter(|(_, pick)| pick.node().is_none());
            let taken = match local.pool.hosts {
                Some(_) => all.clone(),
                None => self.world.charge(&scope, local.key, launched.map(|(label, _)| label)),
            };
            charges.extend((!taken.is_empty()).then_some((scope, taken)));
        }
        let mut fill = Fill { local, picks, charges, wait: None };
        fill.wait = unavailable.or_else(|| self.obstacle(&fill, want));
        Ok(fill)
    }

    /// Looks at the pool as if it were empty.
    fn availability(&mut self, local: Local, want: Want) -> Result<Option<Wait>, Refusal> {
        if want.labels.len() > MOST_NODES {
            return Err(Refusal::TooManyNodes { most: MOST_NODES });
        }
        if local.pool.limits.get(Resources::INSTANCES).is_some_and(|servers| servers <= Amount::ZERO) {
            return Err(Refusal::SwitchedOff);
        }
        if let Some(hosts) = &local.pool.hosts {
            let slots = |label: &Name| hosts.slots(label).take(want.labels.len()).collect();
            let assigned = assign(&Vec::from_iter(want.labels.iter().map(slots)));
            if let Some((label, _)) = want.labels.iter().zip(assigned).find(|(_, slot)| slot.is_none()) {
                return Err(Refusal::TooFewSlots(label.clone()));
            } else if !want.reuse {
                return Err(Refusal::LaunchesNothing);
            }
        }
        let fault_starts = self.world.own.fault_starts.get(&local.key.provider);
        for scope in local.scopes(want.tenant) {
            let whole = self.world.charge(&scope, local.key, want.labels);
            let limits = self.world.limits(&scope).filter(|_| !whole.is_empty());
            let Some(shortfall) = limits.and_then(|it| it.shortfall(&Resources::default(), &whole)) else {
                continue;
            };
            // What others use of a backend's quota may come free.
            let fitted = fault_starts
                .filter(|_| matches!(scope, Scope::Provider(_)))
                .and_then(|it| it.last_fitted(&whole));
            if fitted.is_none_or(|since| self.is_due(since + PATIENCE)) {
                return Err(Refusal::NeverFits(scope, shortfall));
            }
        }
        let survey = match local.health {
            Health::Up(survey) => survey,
            Health::Starting => return Ok(Some(Wait::Starting)),
            Health::Down { since, message } if self.is_due(*since + PATIENCE) => {
                return Err(Refusal::Unreachable(message.clone()));
            }
            Health::Down { message, .. } => return Ok(Some(Wait::Unreachable(message.clone()))),
        };
        for label in want.labels {
            let image = local.pool.labels.get(label).and_then(|label| label.image.as_ref());
            if let Some(image) =
                image.filter(|it| self.mirror.uploads.newest(it, &local.key.provider).is_none())
            {
                let why = format!("the builder has no ready upload of {image} to this provider");
                return Err(Refusal::Unusable { label: label.clone(), why });
            }
            let key = (local.key.pool.clone(), label.clone());
            if let Some(Err(error)) = survey.labels.get(&key) {
                let since = fault_starts.and_then(|it| it.labels.get(&key));
                let (label, why) = (label.clone(), error.to_string());
                if error.kind == ErrorKind::Never || since.is_none_or(|since| self.is_due(*since + PATIENCE))
                {
                    return Err(Refusal::Unusable { label, why });
                }
                return Ok(Some(Wait::Unusable { label, why }));
            }
        }
        Ok(None)
    }

    /// In a pool of fixed hosts, a [`Pick::Launch`] stands for a slot that is not free yet.
    fn pick(&self, local: Local, want: Want) -> Vec<Pick> {
        let most = if want.reuse { want.labels.len() } else { 0 };
        let free = |label: &'_ Name| {
            let spares = self.mirror.index().spares.get(&(local.key.clone(), label.clone()));
            let ready = move |slow| {
                let ids = spares.into_iter().flatten().map(|(_, id)| id);
                ids.filter(move |id| self.world.is_slow_to_answer(id) == slow)
            };
            let is_bespoke = local.is_bespoke(std::slice::from_ref(label));
            let label = label.clone();
            let suits = move |node: &Node| node.labels.contains(&label) && node.pool_key() == *local.key;
            let building = self.unallocated.iter().filter(move |(_, node)| suits(node)).map(|(id, _)| *id);
            ready(false)
                .chain(ready(true))
                .chain(building)
                .filter(move |id| !is_bespoke && !self.is_taken(*id))
        };
        // The first node that is reused decides the zone.
        let zone = want.labels.iter().flat_map(free).next().and_then(|id| self.zone_of(id));
        let candidates = |label| free(label).filter(|id| self.zone_of(id) == zone).take(most).collect();
        let pick = |(label, node): (&Name, Option<&NodeId>)| match node {
            Some(id) if self.mirror.node(id).is_some_and(Node::is_spare) => Pick::Ready(id.clone()),
            Some(id) => Pick::Building(id.clone()),
            None => Pick::Launch { label: label.clone(), cost: self.world.price(local.key, label) },
        };
        want.labels
            .iter()
            .zip(assign(&Vec::from_iter(want.labels.iter().map(candidates))))
            .map(pick)
            .collect()
    }

    fn zone_of(&self, id: &NodeId) -> Option<&'a Name> {
        self.mirror.node(id)?.zone.as_ref()
    }

    /// That of a reused node, or else any. A request that comes back may get another.
    fn zone_for(&self, id: &RequestId, local: Local, picks: &[Pick]) -> Option<Name> {
        let reused = picks.iter().filter_map(Pick::node).find_map(|node| self.zone_of(node));
        let turn = id.number().wrapping_add(self.world.now.since(Time::EPOCH).as_millis() as usize);
        reused.or_else(|| local.zones().get(turn.checked_rem(local.zones().len())?)).cloned()
    }

    fn obstacle(&mut self, fill: &Fill, want: Want) -> Option<Wait> {
        let local = fill.local;
        if let Some(wait) = fill.charges.iter().find_map(|(scope, cost)| self.ledger.obstacle(scope, cost)) {
            return Some(wait);
        }
        if local.pool.hosts.is_some() {
            return fill.picks.iter().find_map(|pick| match pick {
                Pick::Launch { label, .. } => Some(Wait::NoFreeSlot(label.clone())),
                _ => None,
            });
        }
        if fill.all_ready().is_none() && !self.has_locks_to_spare(fill.locks()) {
            return Some(Wait::Locks);
        }
        if fill.launches() == 0 {
            return None;
        }
        for full in local.crowded.in_the_way(want.labels, self.world.now) {
            let allowance = full.allowance.max(self.is_due(full.failures.retry_at).into());
            if self.admitted.get(local.key).copied().unwrap_or_default() >= allowance {
                self.is_due(full.right_of_way_until);
                return Some(Wait::BackendFull { why: full.message.clone(), until: full.failures.retry_at });
            }
        }
        // As in Nodepool, a request of several nodes may pass the limit, or it could never start.
        let limit = local.provider.max_concurrency?;
        (self.launches(&local.key.provider) >= limit).then_some(Wait::Concurrency(limit))
    }

    /// Whether the request has to wait for its ready nodes to be checked. They are kept for it meanwhile.
    pub fn awaits_checks(&mut self, fill: &Fill, want: Want) -> bool {
        let Some(nodes) = fill.all_ready().filter(|nodes| !self.vouch_for(nodes, want.since)) else {
            return false;
        };
        self.keep_all(fill);
        self.awaited_spares.extend(want.labels.iter().map(|label| (fill.local.key.clone(), label.clone())));
        self.steps_to_come += usize::from(!nodes.iter().any(|node| self.world.is_slow_to_answer(node)));
        true
    }

    pub fn accept(&mut self, id: &RequestId, request: &Request, fill: Fill) {
        let launches = fill.launches() > 0;
        let ready = fill.all_ready().map(|nodes| nodes.into_iter().cloned().collect());
        let Fill { local, picks, charges, .. } = fill;
        let guarded =
            charges.iter().map(|(scope, _)| scope).filter(|scope| self.world.limits(scope).is_some());
        let booking = Booking { guarded: guarded.cloned().collect(), charges };
        let step = match ready {
            Some(nodes) => {
                let tenant = self.tenant_use(request, &booking);
                Step::Fulfil { request: id.clone(), nodes, tenant, booking }
            }
            None => {
                let zone = self.zone_for(id, local, &picks);
                Step::Accept { request: id.clone(), pool: local.key.clone(), picks, zone, booking }
            }
        };
        if self.add(step) && launches {
            *self.admitted.entry(local.key.clone()).or_default() += 1;
        }
    }

    /// The tenant's figures for the report, as they will be after `booking`.
    pub fn tenant_use(&mut self, request: &Request, booking: &Booking) -> Option<TenantUse> {
        let name = request.tenant.clone()?;
        let scope = Scope::Tenant(name.clone());
        let mut total = self.ledger.account(&scope).now.clone();
        booking.charges.iter().filter(|(other, _)| *other == scope).for_each(|(_, cost)| total += cost);
        let mut used = [Resources::CORES, Resources::INSTANCES, Resources::RAM]
            .map(|name| (name, 0))
            .into_iter()
            .collect::<Resources>();
        used.extend(
            total.iter().filter(|(_, amount)| *amount != Amount::ZERO).map(|(name, it)| (name.clone(), it)),
        );
        Some(TenantUse { name, used, limits: self.world.limits(&scope).cloned().unwrap_or_default() })
    }
}
