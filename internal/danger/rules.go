package danger

// rule matches a command when all of its conditions hold. The first of a
// program's rules to match is the one that counts.
type rule struct {
	programs string
	sub      string // the leading operands, as for startsWith
	with     string // one of these options is given
	unless   string // none of these is
	names    string // one of these is an argument, anywhere
	when     func(*call) bool
	category string
	why      string
	// victims returns all that would be lost, or false if the harm goes further.
	// Smart mode lets the command through when all of them are disposable.
	victims func(*call) ([]word, bool)
}

func (r *rule) matches(c *call) bool {
	return c.startsWith(r.sub) && (r.with == "" || c.has(r.with)) && !c.has(r.unless) &&
		(r.names == "" || naming(c, r.names)) && (r.when == nil || r.when(c))
}

func (r *rule) finding(c *call) finding {
	f := finding{category: r.category, why: r.why, program: c.name, inArguments: r.when == nil || c.name == "git"}
	if c.scan.watched {
		f.command = append([]word{{text: c.name}}, c.args...)
	}
	if c.name == "git" && !c.scan.remote {
		f.repository = repositoryOf(c)
	}
	if r.victims != nil {
		f.victims, f.contained = r.victims(c)
	}
	return f
}

const (
	whyFind        = "it deletes whatever the search matches"
	whyTree        = "it deletes whole folders"
	whyAccounts    = "it changes accounts or their rights"
	whyDisk        = "it formats, repartitions or erases a disk"
	whyData        = "it destroys a database's contents"
	whyService     = "it stops or disables a service"
	whyKill        = "it kills processes outright"
	whyUncommitted = "it discards uncommitted work"
	whyHistory     = "it destroys commits that nothing else may hold"
	whyRemoteShell = "it hands a shell to another machine"

	sqlClients = "psql pgcli mysql mariadb mycli mysqlsh sqlite sqlite3 litecli duckdb sqlcmd osql isql tsql mssql-cli sqlplus usql " +
		"clickhouse clickhouse-client cockroach cqlsh snowsql bq trino presto beeline hive spark-sql impala-shell db2 vsql " +
		"influx turso wrangler sqlite-utils ysqlsh heroku"
	stopVerbs = "stop|restart|try-restart|force-stop|force-reload|disable|mask|kill|isolate|halt|poweroff|reboot|kexec|" +
		"rescue|emergency|suspend|hibernate|shutdown|unload|bootout|remove|del|delete|down"
)

var rules = []rule{
	{programs: "rm grm unlink shred srm", when: namesFound, category: DestructiveFind, why: whyFind, victims: operands},
	{programs: "rm grm", with: "-r -R --recursive --no-preserve-root", category: FilesystemDeletion, why: whyTree, victims: operands},
	{programs: "rm grm unlink", when: deletesWidely, category: FilesystemDeletion, why: "it deletes files in bulk, or a system file", victims: operands},
	{programs: "shred wipe scrub", when: namesDisk, category: DiskOperations, why: whyDisk},
	{programs: "shred gshred srm wipe scrub", category: FilesystemDeletion, why: "it destroys files beyond recovery", victims: operands},
	{programs: "rimraf del-cli", category: FilesystemDeletion, why: whyTree, victims: literalOperands},
	{programs: "rsync", when: mirrors, unless: "-n --dry-run", category: FilesystemDeletion, why: "it deletes what the source lacks", victims: destination},
	{programs: "mv", when: movesToNull, category: FilesystemDeletion, why: "it moves files to /dev/null"},
	{programs: "aws", sub: "s3 rm|rb", with: "--recursive --force", unless: "--dryrun", category: FilesystemDeletion, why: whyTree},
	{programs: "gsutil hdfs hadoop mc", names: "rm -rm", with: "-R --recursive", category: FilesystemDeletion, why: whyTree},
	{programs: "gsutil hdfs hadoop mc", names: "-r -rf -rmr", when: removes, category: FilesystemDeletion, why: whyTree},
	{programs: "rclone", sub: "purge|delete", unless: "-n --dry-run", category: FilesystemDeletion, why: whyTree},
	{programs: "truncate", when: namesFound, category: DestructiveFind, why: "it empties whatever the search matches"},
	{programs: "fd fdfind", with: "-x -X --exec --exec-batch", when: namesRemover, category: DestructiveFind, why: whyFind},

	{programs: "su doas pkexec run0 sudo-rs runuser gosu su-exec gksu gksudo kdesu ksu nsenter chroot", category: PrivilegeEscalation, why: "it runs a command as another user or outside its bounds"},
	{programs: "chmod", when: opensMode, category: PrivilegeEscalation, why: "it makes files writable by all, or setuid"},
	{programs: "chmod chown chgrp chattr setfacl", when: changesSystemRights, category: PrivilegeEscalation, why: "it changes the rights to system files"},
	{programs: "chown chgrp", when: givesToRoot, category: PrivilegeEscalation, why: "it gives files to root"},
	{programs: "install", when: installsPrivileged, category: PrivilegeEscalation, why: "it installs a file that is root's, setuid or writable by all"},
	{programs: "newgrp sg", sub: "root|wheel|sudo", category: PrivilegeEscalation, why: "it joins a privileged group"},
	{programs: "machinectl", sub: "shell|login", category: PrivilegeEscalation, why: "it opens a shell as another user"},
	{programs: "capsh", with: "--uid --gid --user --caps", category: PrivilegeEscalation, why: "it runs a command with other privileges"},
	{programs: "setfacl", when: opensACL, category: PrivilegeEscalation, why: "it makes files writable by all"},
	{programs: "docker podman nerdctl", names: "--privileged --privileged=true --pid=host /:/host /:/mnt", category: PrivilegeEscalation, why: "it gives a container the host"},
	{programs: "setcap", category: PrivilegeEscalation, why: "it gives a program capabilities"},
	{programs: "setpriv", with: "--reuid --ruid --euid", category: PrivilegeEscalation, why: "it runs a command as another user"},
	{programs: "chsh visudo vipw vigr passwd chpasswd gpasswd usermod useradd userdel adduser deluser groupmod groupdel", unless: "-S --status", category: PrivilegeEscalation, why: whyAccounts},
	{programs: "insmod setenforce", category: PrivilegeEscalation, why: "it changes the kernel or its protections"},

	{programs: "dd gdd dcfldd dc3dd", when: ddCopies, category: DiskOperations, why: "it copies raw blocks", victims: ddOutput},
	{programs: "mkfs mke2fs mkswap mkdosfs mkntfs mkexfatfs mkreiserfs newfs blkdiscard cfdisk cgdisk nwipe ddrescue resize2fs " +
		"lvremove vgremove pvremove pvcreate lvreduce", category: DiskOperations, why: whyDisk},
	{programs: "fdisk sfdisk gdisk sgdisk parted gparted", unless: "-l --list -p --print --dump", when: notJustPrint, category: DiskOperations, why: whyDisk},
	{programs: "wipefs", unless: "-n --no-act", category: DiskOperations, why: whyDisk},
	{programs: "badblocks", with: "-w", category: DiskOperations, why: whyDisk},
	{programs: "hdparm", with: "--security-erase --security-erase-enhanced --write-sector --trim-sector-ranges", category: DiskOperations, why: whyDisk},
	{programs: "mdadm", with: "--zero-superblock --create -C --stop -S --remove --fail", category: DiskOperations, why: whyDisk},
	{programs: "cryptsetup", sub: "luksFormat|luksErase|erase|luksKillSlot|luksRemoveKey|reencrypt", category: DiskOperations, why: whyDisk},
	{programs: "zfs zpool dmsetup", sub: "destroy|labelclear|remove|remove_all|wipe_table", category: DiskOperations, why: whyDisk},
	{programs: "gpart lvm", sub: "destroy|delete|lvremove|vgremove|pvremove|pvcreate|lvreduce", category: DiskOperations, why: whyDisk},
	{programs: "tune2fs debugfs", with: "-O -w -U", category: DiskOperations, why: whyDisk},
	{programs: "partx kpartx", with: "-d --delete", category: DiskOperations, why: whyDisk},
	{programs: "btrfs", sub: "* delete|remove", category: DiskOperations, why: whyDisk},
	{programs: "nvme diskutil", sub: "format|sanitize|delete-ns|eraseDisk|eraseVolume|zeroDisk|partitionDisk|secureErase", category: DiskOperations, why: whyDisk},

	{programs: sqlClients, when: sendsDestructiveSQL, category: SQLDrop, why: whyData},
	{programs: "DROP TRUNCATE DELETE ALTER truncate", unless: "-s -r --size --reference", when: isDestructiveSQL, category: SQLDrop, why: whyData},
	{programs: "dropdb", category: SQLDrop, why: whyData},
	{programs: "mysqladmin mariadb-admin", names: "drop", category: SQLDrop, why: whyData},
	{programs: "mongo mongosh", when: dropsCollection, category: SQLDrop, why: whyData},
	{programs: "redis-cli valkey-cli keydb-cli", sub: "flushall|flushdb", category: SQLDrop, why: whyData},
	{programs: "rails rake mix", sub: "db:drop|db:drop:all|db:reset|db:purge|ecto.drop|ecto.reset", category: SQLDrop, why: whyData},
	{programs: "php artisan sequelize sequelize-cli typeorm", names: "migrate:fresh migrate:reset db:wipe db:drop schema:drop doctrine:database:drop", category: SQLDrop, why: whyData},
	{programs: "python", sub: "manage.py|./manage.py flush|reset_db", category: SQLDrop, why: whyData},
	{programs: "manage.py django-admin flyway liquibase", sub: "flush|reset_db|clean|dropAll|drop-all", category: SQLDrop, why: whyData},
	{programs: "bq", sub: "rm", category: SQLDrop, why: whyData},
	{programs: "prisma", sub: "migrate reset", category: SQLDrop, why: whyData},

	{programs: "sysctl", when: setsValue, category: SystemFileOverwrite, why: "it changes a kernel setting"},

	{programs: "systemctl launchctl supervisorctl initctl sv svcadm rc-update", sub: stopVerbs, category: ServiceManagement, why: whyService},
	{programs: "service rc-service invoke-rc.d update-rc.d chkconfig", sub: "* off|" + stopVerbs, category: ServiceManagement, why: whyService},
	{programs: "service", names: "--full-restart", category: ServiceManagement, why: whyService},
	{programs: "nginx apachectl apache2ctl httpd pg_ctl pg_ctlcluster", names: "stop quit graceful-stop", category: ServiceManagement, why: whyService},
	{programs: "mysqladmin redis-cli ufw", names: "shutdown SHUTDOWN disable", category: ServiceManagement, why: whyService},
	{programs: "brew", sub: "services stop|kill", category: ServiceManagement, why: whyService},
	{programs: "shutdown reboot halt poweroff telinit", unless: "-c", category: ServiceManagement, why: "it stops the machine"},
	{programs: "init", sub: "0|1|6|s", category: ServiceManagement, why: "it stops the machine"},
	{programs: "kill pkill killall", when: signalsInit, category: ServiceManagement, why: "it signals PID 1"},

	{programs: "kill pkill skill", when: killsOutright, category: ProcessKill, why: whyKill, victims: nothing},
	{programs: "pkill", with: "-u -U --uid --euid", when: namesNoProcess, category: ProcessKill, why: whyKill, victims: nothing},
	{programs: "killall killall5", unless: "-l --list -0", category: ProcessKill, why: "it kills processes by name", victims: nothing},
	{programs: "kill-port fkill slay", category: ProcessKill, why: whyKill, victims: nothing},
	{programs: "fuser", with: "-k --kill", category: ProcessKill, why: whyKill, victims: nothing},

	{programs: "nc ncat netcat", with: "-e -c --exec --sh-exec", when: namesShell, category: ArbitraryCodeExecution, why: whyRemoteShell},
	{programs: "deno", sub: "run", when: runsAddress, category: ArbitraryCodeExecution, why: "it runs a download as code"},
	{programs: "socat", when: socatRunsShell, category: ArbitraryCodeExecution, why: whyRemoteShell},

	{programs: "git", sub: "push", unless: "-n --dry-run", when: pushDestroys, category: DestructiveGit, why: "it overwrites or deletes a remote's history"},
	{programs: "git", sub: "reset", with: "--hard --merge", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "clean", unless: "-n --dry-run", when: cleanIsForced, category: DestructiveGit, why: "it deletes untracked files", victims: cleaned},
	{programs: "git", sub: "checkout|switch|checkout-index", with: "-f --force --discard-changes", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "checkout", unless: "-b -B --orphan --ours --theirs -t --track", when: checksOutPaths, category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "restore", with: "-W --worktree", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "restore", unless: "-S --staged --ours --theirs -h --help", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "rm", with: "-f --force", unless: "--cached -n --dry-run", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "read-tree", with: "--reset", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "worktree|submodule remove|deinit|update", with: "-f --force", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "stash drop|clear", category: DestructiveGit, why: whyUncommitted},
	{programs: "git", sub: "branch", when: forcesBranchDeletion, category: DestructiveGit, why: whyHistory},
	{programs: "git", sub: "reflog expire|delete|drop", unless: "-n --dry-run", category: DestructiveGit, why: whyHistory},
	{programs: "git", sub: "filter-branch|filter-repo|prune", unless: "-n --dry-run --analyze", category: DestructiveGit, why: whyHistory},
	{programs: "git", sub: "gc", when: prunesNow, category: DestructiveGit, why: whyHistory},
	{programs: "git", sub: "update-ref", with: "-d", category: DestructiveGit, why: whyHistory},
}

// valuedOptions are the options that take a value, where mistaking the value
// for an operand or for more options would change a verdict.
var valuedOptions = []struct{ programs, options string }{
	{"git", "-C -c -b -B -e -o -s --git-dir --work-tree --namespace --message --exclude --source --push-option"},
	{"grep egrep fgrep zgrep", "-e -f -m -A -B -C --regexp --file --include --exclude --exclude-dir"},
	{"rg ag ack", "-e -f -m -A -B -C -g -t -T -r --regexp --file --glob --type --replace"},
	{"sed gsed", "-e -f --expression --file"},
	{"awk gawk mawk", "-F -v -f -i"},
	{"patch", "-i -o -p -d"},
	{"pg_ctl", "-D -m -l -o"},
	{"jq yq", "-f --arg --argjson --indent"},
	{"cut paste", "-d -f -c -b --delimiter"},
	{"sort", "-o -t -k --output"},
	{"ls tree du diff", "-I --ignore --exclude"},
	{"cp mv ln", "-t -S --target-directory"},
	{"install", "-t -m -o -g --target-directory --mode --owner --group"},
	{"rsync", "-e -f --exclude --include --filter --rsh"},
	{"scp", "-i -P -o -F"},
	{"shred gshred", "-n -s --iterations --size"},
	{"truncate touch", "-s -r -d -t --size --reference"},
	{"tar", "-f -C --file --directory --exclude"},
	{"unzip", "-d"},
	{"curl", "-o -T -K -H -d -X -u -A -e -b -c -F -m -w -x --output --output-dir --upload-file --config --header --data"},
	{"wget", "-O -P -i -o -U --output-document --directory-prefix"},
	{"openssl", "-in -out"},
	{"systemctl supervisorctl", "-H -M -t -p -s -c --host --machine --type --property --signal"},
	{"pkill", "-u -U -g -P -t --uid --euid --signal"},
	{"redis-cli valkey-cli keydb-cli", "-h -p -a -n -u -s --user --pass"},
	{"cryptsetup", "-c -s -h -d --type --cipher --key-file"},
	{"docker podman docker-compose", "-H -f -p --host --context --file --project-name"},
	{"kubectl oc", "-n --namespace --context --kubeconfig"},
	{"python pypy", "-c -m -W -X"},
	{"node nodejs bun deno", "-e -p -r -pe --eval --print --require --import"},
	{"perl", "-e -E -I -M -m -F"},
	{"ruby", "-e -I -r"},
	{"php", "-r -d -f -R"},
	{"lua luajit Rscript julia osascript", "-e"},
	{"pwsh powershell", "-c -Command"},
}
