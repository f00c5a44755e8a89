# `vagrant up` runs the end-to-end tests and the benchmarks on Debian 12, and
# `vagrant up ubuntu` on Ubuntu 24.04. The results are left in results/vagrant/MACHINE.
# See docs/hosts.md.
require "digest"
require "fileutils"

# No box registry is used: scripts/vagrant-box makes each box here, from a cloud image.
boxes = File.expand_path(".vagrant/boxes", __dir__)

Vagrant.configure("2") do |config|
  config.ssh.private_key_path = File.join(boxes, "key")
  # Vagrant looks for the key before it runs any trigger.
  unless File.exist?(File.join(boxes, "key"))
    FileUtils.mkdir_p(boxes)
    system("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "isolate-vagrant", "-f", File.join(boxes, "key"), exception: true)
  end
  # rsync needs no guest additions or NFS server, and lets the guest write nothing here.
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".git/", ".vagrant/", "results/"]

  { "debian" => "", "ubuntu" => "apparmor" }.each do |name, own_steps|
    config.vm.define name, primary: name == "debian", autostart: name == "debian" do |guest|
      # A box holds this checkout's key, so another checkout must not find it by its name.
      guest.vm.box = "isolate-#{name}-#{Digest::SHA256.file(File.join(boxes, "key.pub")).hexdigest[0, 8]}"

      %w[virtualbox libvirt].each do |provider|
        guest.vm.provider provider do |machine, override|
          machine.cpus = 2
          machine.memory = 4096
          override.vm.box_url = "file://#{boxes}/#{name}-#{provider}.box"
        end
      end

      guest.trigger.before :up do |trigger|
        trigger.info = "Making the box, unless it is in #{boxes}"
        trigger.ruby do |_env, machine|
          system(File.expand_path("scripts/vagrant-box", __dir__), name, machine.provider_name.to_s, boxes, exception: true)
        end
      end

      # A failed provisioner would skip the trigger, so the failure is raised there,
      # once the logs are on the host.
      guest.vm.provision "shell", inline: <<~SHELL
        rm -rf /var/tmp/results
        sh /vagrant/e2e/vm/provision.sh vagrant /var/tmp/results install build #{own_steps} test benchmark ||
          touch /var/tmp/results/FAILED
        tar -C /var/tmp/results -cf /var/tmp/results.tar .
      SHELL

      results = File.expand_path("results/vagrant/#{name}", __dir__)
      guest.trigger.after :up, :provision do |trigger|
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
  end
end
