# `vagrant up` runs the end-to-end tests and the benchmarks on a cgroup v2 host
# with systemd, and leaves the results in results/vagrant. See docs/hosts.md.
require "fileutils"

results = File.expand_path("results/vagrant", __dir__)

Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  # rsync needs no guest additions or NFS server, and lets the guest write nothing here.
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".git/", "results/"]

  %w[virtualbox libvirt].each do |name|
    config.vm.provider name do |machine|
      machine.cpus = 2
      machine.memory = 4096
    end
  end

  # A failed provisioner would skip the trigger, so the failure is raised there,
  # once the logs are on the host.
  config.vm.provision "shell", inline: <<~SHELL
    rm -rf /var/tmp/results
    sh /vagrant/e2e/vm/provision.sh vagrant /var/tmp/results install build test benchmark ||
      touch /var/tmp/results/FAILED
    tar -C /var/tmp/results -cf /var/tmp/results.tar .
  SHELL

  config.trigger.after :up, :provision do |trigger|
    trigger.info = "Copying the results to #{results}"
    trigger.ruby do |_env, machine|
      FileUtils.rm_rf(results)
      FileUtils.mkdir_p(results)
      archive = File.join(results, "results.tar")
      machine.communicate.download("/var/tmp/results.tar", archive)
      system("tar", "-C", results, "-xf", archive, exception: true)
      File.delete(archive)
      raise "a step failed: see #{results}/summary.txt" if File.exist?(File.join(results, "FAILED"))
    end
  end
end
