import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.VMPendingQueueMessageStoragePolicy;
import org.apache.activemq.security.SimpleAuthenticationPlugin;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/**
 * Takes a data directory, and the addresses for AMQP, STOMP, and AMQP that is turned into JMS messages.
 * Queues named small.* are full at 64 KiB.
 */
public class FarBroker {
  public static void main(String[] args) throws Exception {
    var broker = new BrokerService();
    broker.setDataDirectory(args[0]);
    broker.setUseJmx(false);
    broker.setAdvisorySupport(false);
    ((KahaDBPersistenceAdapter) broker.getPersistenceAdapter()).setJournalMaxFileLength(4 << 20);
    var login = new SimpleAuthenticationPlugin();
    login.setUserPasswords(Map.of("bridge", "gruen"));
    login.setUserGroups(Map.of("bridge", Set.of()));
    broker.setPlugins(new BrokerPlugin[] {login});
    var small = new PolicyEntry();
    small.setQueue("small.>");
    small.setMemoryLimit(64 << 10);
    small.setPendingQueuePolicy(new VMPendingQueueMessageStoragePolicy());
    var policies = new PolicyMap();
    policies.setPolicyEntries(List.of(small));
    broker.setDestinationPolicy(policies);
    broker.getSystemUsage().setSendFailIfNoSpace(true);
    broker.addConnector("amqp://" + args[1] + "?wireFormat.maxFrameSize=1000000");
    broker.addConnector("stomp://" + args[2] + "?wireFormat.maxFrameSize=1000000");
    broker.addConnector("amqp://" + args[3] + "?transport.transformer=jms");
    broker.start();
    System.out.println("ready");
    broker.waitUntilStopped();
  }
}
