//! The object name of a class or plan. It must be the one that the Go controller would choose.

use md5::{Digest, Md5};

use crate::syntax::hex;

const MAX_LENGTH: usize = 63;
const KEPT_OF_LONG: usize = 30;

/// A valid name for any ID. `z` is the escape character, so it is itself escaped.
pub fn from_id(id: &str) -> String {
    let mut name = String::new();
    // The character before, if it was kept as it is.
    let mut kept = None;
    for (at, character) in id.char_indices() {
        let is_inside = at > 0 && at + 1 < id.len();
        let stays = match character {
            'a'..='y' | '0'..='9' => true,
            '-' => is_inside && kept != Some('.'),
            '.' => is_inside && !matches!(kept, Some('.' | '-')),
            _ => false,
        };
        kept = stays.then_some(character);
        match kept {
            Some(character) => name.push(character),
            None => name += &format!("z{:x}z", u32::from(character)),
        }
    }
    if name.len() <= MAX_LENGTH {
        return name;
    }
    let start = &name[..KEPT_OF_LONG];
    format!("{}-{}", start.strip_suffix('.').unwrap_or(start), hex(&Md5::digest(id)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::syntax::Name;

    #[test]
    fn names_are_those_of_the_go_controller() {
        assert_eq!(from_id("Az_z.é"), "z41zz7azz5fzz7az.ze9z");
        assert_eq!(from_id("-a..b.-c-."), "z2dza.z2ezb.z2dzc-z2ez");
        assert_eq!(from_id(&"a".repeat(64)), "a".repeat(30) + "-014842d480b571495a4a0363793f7367");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_id_gives_a_valid_name(id in "[-.azZ_é]{1,63}") {
            let name = from_id(&id);
            prop_assert!(Name::Subdomain.fits(&name) && name.len() <= MAX_LENGTH, "{name}");
        }
    }
}
