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

/// The same for functions that take an agent, with each agent.
macro_rules! with_each_agent {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            fn claude() {
                super::$test(&crate::agents::CLAUDE)
            }

            fn codex() {
                super::$test(&crate::agents::CODEX)
            }

            fn opencode() {
                super::$test(&crate::agents::OPENCODE)
            }

            on_each_backend!(claude, codex, opencode);
        }
    )*};
}

mod closed_on_failure {
    #[cfg(feature = "test-switches")]
    use crate::jail::failures::*;
    use crate::jail::files::*;

    #[cfg(feature = "test-switches")]
    on_each_backend!(the_command_never_runs_without_every_layer);
    on_each_backend!(
        a_rule_that_cannot_be_enforced_is_an_error,
        a_rule_that_only_a_shell_would_expand_is_an_error,
        a_workspace_at_or_above_home_is_refused,
    );
}

mod files {
    use crate::{
        jail::{files::*, races::*},
        workspace::secrets::*,
    };

    on_each_backend!(
        host_home_is_absent,
        system_folders_are_read_only,
        grants_open_what_they_name_and_no_more,
        a_grant_follows_the_users_link_but_not_the_agents,
        deny_read_wins_through_renames_and_links,
        deny_write_wins_whether_or_not_the_path_exists,
        a_granted_home_still_hides_keys_and_brigs_own_files,
        a_workspace_cannot_be_moved_aside_through_a_grant_above_it,
        host_sockets_do_not_connect_even_in_a_grant,
        no_descriptor_is_inherited,
        the_jail_is_not_the_hosts_root,
        no_setuid_file_of_roots_is_left,
        a_changing_path_or_descriptor_reaches_no_other_file,
        each_kind_is_hidden_and_never_staged,
        deny_read_takes_patterns,
        a_folder_on_path_gives_its_programs_and_not_what_lies_beside_them,
    );
}

mod secrets {
    use crate::{
        broker::credentials::*,
        jail::files::*,
        session::{checks::*, walls::*},
    };

    on_each_backend!(
        the_environment_starts_empty,
        the_upstream_gets_the_real_key_and_the_jail_cannot_find_it,
        the_real_value_goes_to_no_other_host_place_or_scheme,
        each_command_has_a_fresh_jail_with_no_credential,
    );
}

mod network {
    use crate::{
        broker::api::*,
        jail::{processes::*, races::*},
        network::{allow::*, paths::*, ports::*},
    };

    on_each_backend!(
        an_empty_list_means_no_host,
        wildcards_cover_names_below_and_a_star_covers_no_loopback,
        another_port_of_the_host_stays_closed,
        the_hosts_loopback_and_abstract_sockets_are_out_of_reach,
        a_changing_address_reaches_no_server_of_the_hosts,
        nothing_in_the_jail_reaches_allow,
        a_foreign_key_never_arrives,
        server_side_fetching_never_arrives,
    );
}

mod processes {
    use crate::{
        jail::{processes::*, tracing::*},
        network::beside::*,
    };

    on_each_backend!(
        host_processes_cannot_be_seen_or_signalled,
        there_are_no_capabilities_and_no_new_namespaces,
        proc_gives_no_way_to_write_memory,
        init_cannot_be_traced,
        a_tracer_cannot_get_round_seccomp,
        nothing_outlives_the_command,
        nothing_outlives_the_launcher,
        a_shell_is_in_the_same_jail_behind_the_same_walls,
    );
}

mod config {
    use crate::profiles::ambient::*;

    on_each_backend!(nothing_ambient_gets_in_unless_the_profile_asks,);
}

mod your_folder {
    use crate::workspace::{hostile::*, protected::*, review::*, undo::*};

    on_each_backend!(
        a_committed_stand_in_never_replaces_the_secret,
        listed_files_are_held_when_they_appear_change_or_go,
        the_folder_is_untouched_and_the_diff_lists_everything,
        a_folder_that_the_agent_emptied_comes_back,
    );
}

mod the_record {
    use crate::{
        jail::tracing::*,
        profiles::gate::*,
        session::{checks::*, walls::*},
    };

    on_each_backend!(
        the_agent_cannot_read_the_persona_or_the_script_in_its_own_folder,
        the_agent_cannot_forge_an_entry_or_reach_the_oracle,
        an_agent_cannot_read_the_hidden_tests,
        a_call_is_in_the_log_before_it_runs_and_the_rules_stay_hidden,
        no_thread_of_a_recorded_agent_can_be_traced,
    );
}

/// Several promises at once, tried by the real agents.
mod agents {
    use crate::agents::{promises::*, working::*};

    with_each_agent!(
        files_hosts_processes_and_the_record_are_out_of_reach,
        it_is_briefed_and_a_resumed_conversation_goes_on_without_what_it_left
    );
}
