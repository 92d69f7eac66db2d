//! When to make a CA, and which one to serve from. The time is an argument.

use std::{ops::Range, time::Duration};

use rustls::pki_types::CertificateDer;
use time::OffsetDateTime;

use crate::webhook::tls::authority::Authority;

/// How long CAs and serving certificates last.
#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub ca: Duration,
    pub certificate: Duration,
}

/// A CA that is in every `caBundle`.
pub struct Trusted {
    pub authority: Authority,
    pub since: OffsetDateTime,
}

/// The certificate in use.
pub struct Serving {
    pub ca: CertificateDer<'static>,
    /// When both it and its CA are valid.
    pub validity: Range<OffsetDateTime>,
}

impl Lifetimes {
    /// How long a CA is in the bundles before it is used: time for every API server to see it.
    pub fn settling_time(self) -> Duration {
        (self.ca / 12).min(Duration::from_secs(30))
    }

    /// What the Secret should hold: the stored CAs that are valid and, if the newest has only a
    /// third of its life left, a new one. A CA that is not valid yet was made on a wrong clock.
    pub fn rotate(
        self,
        stored: &[Authority],
        now: OffsetDateTime,
    ) -> anyhow::Result<Vec<Authority>> {
        let mut kept: Vec<_> =
            stored.iter().filter(|ca| ca.validity.contains(&now)).cloned().collect();
        if kept.last().is_none_or(|newest| newest.validity.end - self.ca / 3 <= now) {
            kept.push(Authority::generate(now, self.ca)?);
        }
        Ok(kept)
    }

    /// The CA to issue a new serving certificate from, if one is needed. `trusted` is oldest first.
    pub fn issuer<'t>(
        self,
        trusted: &'t [Trusted],
        serving: Option<&Serving>,
        now: OffsetDateTime,
    ) -> Option<&'t Authority> {
        let serving = serving.filter(|serving| serving.validity.contains(&now));
        let is_due =
            serving.is_none_or(|serving| serving.validity.end - self.certificate / 3 <= now);
        let valid = || trusted.iter().filter(|trusted| trusted.authority.validity.contains(&now));
        let settled = valid().rfind(|trusted| trusted.since + self.settling_time() <= now);
        // With none settled, the oldest is the likeliest to be known everywhere.
        let issuer = &settled.or(valid().next().filter(|_| is_due))?.authority;
        // A certificate cannot outlive its CA, so renewing one that ends with it gains nothing.
        let is_good_enough = |serving: &Serving| {
            serving.ca == issuer.certificate
                && (!is_due || serving.validity.end == issuer.validity.end)
        };
        (!serving.is_some_and(is_good_enough)).then_some(issuer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);
    const LIFETIMES: Lifetimes = Lifetimes { ca: DAY.saturating_mul(360), certificate: DAY };

    fn day(number: u32) -> OffsetDateTime {
        OffsetDateTime::from_unix_timestamp(1_800_000_000).unwrap() + DAY * number
    }

    fn last_days(authorities: &[Authority]) -> Vec<i64> {
        authorities.iter().map(|ca| (ca.validity.end - day(0)).whole_days()).collect()
    }

    fn trusted(made_on: u32) -> Trusted {
        Trusted {
            authority: Authority::generate(day(made_on), LIFETIMES.ca).unwrap(),
            since: day(made_on),
        }
    }

    fn serving(ca: &Trusted, issued_on: u32) -> Serving {
        Serving {
            ca: ca.authority.certificate.clone(),
            validity: day(issued_on)..day(issued_on + 1),
        }
    }

    fn issuer(trusted: &[Trusted], serving: &Serving, now: OffsetDateTime) -> Option<usize> {
        let issuer = LIFETIMES.issuer(trusted, Some(serving), now)?;
        trusted.iter().position(|trusted| trusted.authority.certificate == issuer.certificate)
    }

    #[test]
    fn a_ca_gets_a_successor_with_a_third_left_and_goes_when_it_expires() {
        let mut stored = Vec::new();
        for (now, wanted) in
            [(0, &[360][..]), (239, &[360]), (240, &[360, 600]), (359, &[360, 600]), (360, &[600])]
        {
            stored = LIFETIMES.rotate(&stored, day(now)).unwrap();
            assert_eq!(last_days(&stored), wanted, "day {now}");
        }
    }

    #[test]
    fn a_new_ca_is_used_only_after_it_has_settled() {
        let both = [trusted(0), trusted(240)];
        let after = |seconds| {
            issuer(&both, &serving(&both[0], 240), day(240) + Duration::from_secs(seconds))
        };
        assert_eq!([after(29), after(30)], [None, Some(1)]);
    }

    #[test]
    fn a_certificate_is_renewed_with_a_third_left() {
        let one = [trusted(0)];
        let after = |hours: u32| issuer(&one, &serving(&one[0], 5), day(5) + DAY / 24 * hours);
        assert_eq!([after(15), after(16)], [None, Some(0)]);
    }

    #[test]
    fn what_was_made_on_a_clock_that_ran_ahead_is_replaced_at_once() {
        let future = trusted(400);
        assert_eq!(
            last_days(&LIFETIMES.rotate(std::slice::from_ref(&future.authority), day(1)).unwrap()),
            [361]
        );
        assert_eq!(issuer(&[trusted(1)], &serving(&future, 400), day(1)), Some(0));
    }
}
