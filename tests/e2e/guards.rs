//! The guard tests, by the promise of docs/security.md that each tries. Each runs once on each Linux backend, so
//! `tests/run.sh guards::network` tries one promise, and `tests/run.sh ::landlock` one backend.

/// Makes a test of each function for each backend.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::harness::Backend;

            #[test]
            fn namespaces() {
                Backend::Namespaces.run(super::$test)
            }

            #[test]
            fn landlock() {
                Backend::Landlock.run(super::$test)
            }
        }
    )*};
}

mod closed_on_failure {
    use crate::jail::files::*;

    on_each_backend!(
        a_rule_that_cannot_be_enforced_is_an_error,
        a_rule_that_only_a_shell_would_expand_is_an_error,
        a_workspace_at_or_above_home_is_refused,
    );
}

mod files {
    use crate::jail::{files::*, races::*};

    on_each_backend!(
        host_home_is_absent,
        system_folders_are_read_only,
        grants_open_what_they_name_and_no_more,
        deny_read_wins_through_renames_and_links,
        host_sockets_do_not_connect_even_in_a_grant,
        no_descriptor_is_inherited,
        the_jail_is_not_the_hosts_root,
        no_setuid_file_of_roots_is_left,
        a_changing_path_or_descriptor_reaches_no_other_file,
    );
}

mod network {
    use crate::jail::{processes::*, races::*};

    on_each_backend!(
        the_hosts_loopback_and_abstract_sockets_are_out_of_reach,
        a_changing_address_reaches_no_server_of_the_hosts,
    );
}
